"""Ray Data, on a cluster of two nodes on this machine's loopback.

The actors run on the CPU. With TRT_TEST_DEVICE they run on the first GPU, which the nodes share.
"""

import os
import runpy
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
from support import BERT, HERE, SCENES

# With RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER off, Ray binds to loopback and never looks for an address.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
# Ray would otherwise make a token, and save it in the home folder.
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
ray = pytest.importorskip("ray")

import pyarrow as pa
import pyarrow.parquet
import trt_rs.ray
from ray.cluster_utils import Cluster

GPU = bool(os.environ.get("TRT_TEST_DEVICE"))
# The device of the single runs that the actors are compared with.
DEVICE = 0 if GPU else "cpu"


@pytest.fixture(scope="module")
def detector() -> trt_rs.Detector:
    return trt_rs.Detector(device=DEVICE)


@pytest.fixture(scope="module")
def cluster() -> Iterator[None]:
    node: dict[str, Any] = {"num_cpus": 2, "resources": {"place": 1}}
    node.update(node_ip_address="127.0.0.1", object_store_memory=200 << 20)
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),
    ):
        head = {**node, "include_dashboard": False, "num_gpus": 1 if GPU else 0}
        # Even with the dashboard and the statistics off, this process asks the clouds' metadata
        # addresses where it is.
        with mock.patch("ray._private.node.Node.start_api_server"):
            nodes = Cluster(initialize_head=True, head_node_args=head)
        try:
            # Where there is none, claiming a GPU is enough for Ray to hand one out.
            nodes.add_node(**node, num_gpus=1)
            ray.init(nodes.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = False
            # Otherwise the first actor could do all the work before the second has started.
            context.wait_for_min_actors_s = 120
            yield
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture
def pictures(tmp_path: Path) -> Path:
    folder = tmp_path / "pictures"
    folder.mkdir()
    for number, scene in enumerate(SCENES * 6):
        shutil.copy(scene, folder / f"{number:02}-{scene.name}")
    (folder / "17-cut.jpg").write_bytes(SCENES[0].read_bytes()[:500])
    (folder / "18-text.jpg").write_text("no picture")
    return folder


def assert_as_in_one_run(rows: list[Any], pictures: Path, detector: trt_rs.Detector) -> None:
    files = sorted(pictures.iterdir())
    rows.sort(key=lambda row: row["path"])
    assert [row["path"] for row in rows] == list(map(str, files))
    assert sum(row["error"] is not None for row in rows) == 2
    for row, found in zip(rows, detector.try_each(files)):
        if isinstance(found, Exception):
            assert row["boxes"] is None and row["error"].startswith("cannot read")
        else:
            ours = [row[key] for key in ("boxes", "scores", "classes", "labels")]
            arrays = found.boxes, found.scores, found.classes
            assert ours == [*(array.tolist() for array in arrays), found.labels]


def test_every_picture_has_one_row_though_a_worker_is_killed(
    cluster: None, pictures: Path, tmp_path: Path, detector: trt_rs.Detector
) -> None:
    class Mortal(trt_rs.ray.Detect):
        """It is killed once, between two batches of one task, after it has given results."""

        calls = 0

        def __call__(self, batch: pa.Table) -> pa.Table:
            rows = super().__call__(batch)
            (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            self.calls += 1
            if self.calls == 4:
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return rows
                os.kill(os.getpid(), signal.SIGKILL)
            return rows

    files = ray.data.read_binary_files(str(pictures), include_paths=True, override_num_blocks=8)
    # Each node has room for one actor.
    found = trt_rs.ray.mapped(files, Mortal, detector, {}, 2, batch_size=2, resources={"place": 1})
    found.write_parquet(str(tmp_path / "found"))
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node-*"))) == 2
    rows = pyarrow.parquet.read_table(tmp_path / "found").to_pylist()
    assert_as_in_one_run(rows, pictures, detector)


def example(name: str, monkeypatch: pytest.MonkeyPatch, *arguments: object) -> list[Any]:
    on_cpu = [] if GPU else ["--device=cpu"]
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), *on_cpu])
    runpy.run_path(str(HERE.parent / "examples" / name))
    return list(pyarrow.parquet.read_table(arguments[1]).to_pylist())


def test_the_example_of_pictures(
    cluster: None, pictures: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    rows = example("detect_to_parquet.py", monkeypatch, pictures, pictures.parent / "found")
    assert_as_in_one_run(rows, pictures, trt_rs.Detector(batch=32 if GPU else 1, device=DEVICE))


def test_the_example_of_texts(
    cluster: None, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    notes, model = tmp_path / "notes.txt", BERT / "gelu"
    notes.write_bytes("\ufeffthe cat\r\nZoë built it\r\n\r\n".encode())
    rows = example("embed_to_parquet.py", monkeypatch, notes, tmp_path / "out", f"--model={model}")
    assert [row["text"] for row in rows] == ["the cat", "Zoë built it"]
    expected = trt_rs.Embedder(model, device=DEVICE).encode(["the cat", "Zoë built it"])
    np.testing.assert_array_equal([row["embedding"] for row in rows], expected)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine with no GPU")
def test_an_actor_that_was_given_a_gpu_never_runs_on_the_cpu(cluster: None) -> None:
    actor = ray.remote(num_gpus=1)(trt_rs.ray.Detect).remote(trt_rs.Detector(lazy=True))
    with pytest.raises(ray.exceptions.RayActorError, match="Unavailable"):
        ray.get(actor.__call__.remote(pa.table({"bytes": [b""]})))


def test_batches_have_one_schema_and_bad_rows_have_errors(detector: trt_rs.Detector) -> None:
    detect = trt_rs.ray.Detect(detector, "path")
    good, bad = (detect(pa.table({"path": it})) for it in ([str(SCENES[0])], ["absent.jpg", None]))
    assert good.schema == bad.schema and good["error"].null_count == 1
    assert bad["error"].null_count == 0 and "absent.jpg" in bad["error"][0].as_py()
    with pytest.raises(trt_rs.InvalidInput, match="no column 'path'"):
        detect(pa.table({"file": ["a.jpg"]}))

    embedder = trt_rs.Embedder(BERT / "gelu", device=DEVICE)
    rows = trt_rs.ray.Embed(embedder)(pa.table({"text": ["cat", None, "cat " * 2000]}))
    assert rows["error"].to_pylist() == [None, "there is no text", None]
    assert rows["truncated"].to_pylist() == [False, None, True]
    with pytest.raises(trt_rs.InvalidInput, match="absent"):
        trt_rs.ray.Embed(embedder, prompt_name="absent")
