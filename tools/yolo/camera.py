"""An RTSP camera on loopback that shows one JPEG, for the tests. It prints its port.

    camera.py PICTURE PORT

The user is `admin` and the password `hunter2`. It needs the system's Python, with Debian's
python3-gi and gir1.2-gst-rtsp-server-1.0.
"""

import importlib
import sys

import gi


def main() -> None:
    picture, port = sys.argv[1:]
    gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
    glib, gst, rtsp = (
        importlib.import_module(f"gi.repository.{name}")
        for name in ("GLib", "Gst", "GstRtspServer")
    )
    gst.init(None)

    factory = rtsp.RTSPMediaFactory()
    factory.set_launch(
        f'( filesrc location="{picture}" ! jpegdec ! imagefreeze is-live=true ! videoconvert ! '
        "video/x-raw,format=I420,framerate=10/1 ! "
        "x264enc tune=zerolatency speed-preset=ultrafast key-int-max=5 ! rtph264pay name=pay0 )"
    )
    permissions, token, auth = rtsp.RTSPPermissions(), rtsp.RTSPToken(), rtsp.RTSPAuth()
    for right in ("access", "construct"):
        permissions.add_permission_for_role("viewer", f"media.factory.{right}", True)
    factory.set_permissions(permissions)
    token.set_string("media.factory.role", "viewer")
    auth.add_basic(rtsp.RTSPAuth.make_basic("admin", "hunter2"), token)

    server = rtsp.RTSPServer(address="127.0.0.1", service=port)
    server.set_auth(auth)
    server.get_mount_points().add_factory("/door", factory)
    if not server.attach(None):
        sys.exit(f"cannot listen on {port}")
    print("port", server.get_bound_port(), flush=True)
    glib.MainLoop().run()


if __name__ == "__main__":
    main()
