"""Checks `trt serve` with tritonclient over HTTP and gRPC, against ONNX Runtime's results.

Needs tritonclient[http,grpc], onnx and onnxruntime. The test suite runs each check.
"""

import ast
import queue
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx
from serving import TRANSPORTS, Arrays, Bench, parse, reference, refused, run_checks, scaling
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

RANDOM = np.random.default_rng(1)
ONES = {"x": np.ones((1, 3), np.float32)}
TEXT_CONFIG = """
max_batch_size: 4
input [{ name: "scale" data_type: TYPE_FP32 dims: [1] reshape { shape: [1, 1] } }]
output [{ name: "vectors" data_type: TYPE_FP32 dims: [-1, 16] }]
instance_group [{ count: 2 }]
optimization { execution_accelerators { gpu_execution_accelerator [{ name: "tensorrt"
  parameters { key: "trt_profile_min_shapes" value: "ids:1x1,mask:1x1" }
  parameters { key: "trt_profile_opt_shapes" value: "ids:4x5,mask:4x5" }
  parameters { key: "trt_profile_max_shapes" value: "ids:4x9,mask:4x9" }
}]}}
"""


def floats(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def text_model() -> onnx.ModelProto:
    graph = """(int64[n, t] ids, float[n, t] mask, float[n, 1, 1] scale)
        => (float[n, t, 16] vectors, float[n, t, 16] hidden) {
        rows = Gather(table, ids)  kept = Unsqueeze(mask, last)  hidden = Mul(rows, kept)
        mixed = MatMul(hidden, matrix)  vectors = Mul(mixed, scale) }"""
    return parse(graph, table=floats(50, 16), matrix=floats(16, 16) / 4, last=np.array([2]))


def text_inputs(rows: int, length: int) -> Arrays:
    ids = RANDOM.integers(0, 50, (rows, length))
    return {"ids": ids, "mask": floats(rows, length), "scale": floats(rows, 1)}


def agree(result: Any, expected: Arrays, tolerance: float = 0) -> None:
    for name, values in expected.items():
        got = result.as_numpy(name)
        np.testing.assert_allclose(got, values, tolerance, tolerance, err_msg=name, strict=True)


def results(bench: Bench) -> None:
    """Whole shapes in messages of 20 MB, and batches of several shapes."""
    graph = """(float[n, 3, 640, 640] images) => (float[n, 3, 640, 640] maps, float[n, 3, 1, 1] means)
        { maps = Conv<kernel_shape = [1, 1]>(images, kernel)  means = GlobalAveragePool(maps) }"""
    pictures, text = parse(graph, kernel=floats(3, 3, 1, 1)), text_model()
    bench.add("pictures", pictures)
    bench.add("text", text, TEXT_CONFIG)
    # A GPU may multiply in TF32.
    tolerance = 1e-5 if bench.device == "cpu" else 2e-2
    with bench.serve() as server:
        for client in server.clients():
            for rows in (4, 1):
                inputs = {"images": floats(rows, 3, 640, 640)}
                agree(client.infer("pictures", inputs), reference(pictures, inputs), tolerance)
            means = [client.library.InferRequestedOutput("means")]
            result = client.infer(
                "pictures", inputs, outputs=means, request_id="é", model_version="1"
            )
            assert result.as_numpy("maps") is None and result.as_numpy("means").shape == (
                1,
                3,
                1,
                1,
            )
            reply = result.get_response(**({"as_json": True} if client.transport == "grpc" else {}))
            assert (reply["id"], reply["model_name"], reply["model_version"]) == (
                "é",
                "pictures",
                "1",
            )
            # Only the model knows that these two must be equally long.
            with refused(400):
                client.infer("text", text_inputs(1, 5) | {"mask": floats(1, 4)})

        def call(transport: str, inputs: Arrays) -> None:
            result = server.client(transport).infer("text", inputs)
            whole = inputs | {"scale": inputs["scale"][..., None]}
            agree(result, {"vectors": reference(text, whole)["vectors"]}, tolerance)
            assert result.as_numpy("hidden") is None

        requests = [text_inputs(1 + it % 3, 9 if it % 5 == 0 else 5) for it in range(32)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(call, [*TRANSPORTS] * 16, requests))


def types(bench: Bench) -> None:
    """Every type comes back exactly, as binary data, as JSON and as gRPC's typed contents."""
    kinds = {
        "bool": (np.array([[True, False]]), "bool_contents"),
        "uint8": (np.array([[0, 255]], np.uint8), "uint_contents"),
        "int8": (np.array([[-128, 127]], np.int8), "int_contents"),
        "int32": (np.array([[-(2**31), 2**31 - 1]], np.int32), "int_contents"),
        "int64": (np.array([[-5, 2**31 - 1]], np.int64), "int64_contents"),
        "float": (np.array([[0.1, -3e38]], np.float32), "fp32_contents"),
        "float16": (np.array([[0.1, 65504]], np.float16), ""),
    }
    for kind in kinds:
        bench.add(kind, parse(f"({kind}[n, 2] x) => ({kind}[2, n] y) {{ y = Transpose(x) }}"))
    bench.add("scalar", parse("(float x) => (float y) { y = Neg(x) }"))
    with bench.serve() as server:
        http, grpc = server.clients()
        stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.raw._channel)
        as_json = [http.library.InferRequestedOutput("y", binary_data=False)]
        for kind, (x, field) in kinds.items():
            answers = [client.infer(kind, {"x": x}) for client in (http, grpc)]
            answers.append(
                http.raw.infer(kind, http.inputs({"x": x}, binary_data=False), outputs=as_json)
            )
            if field:
                typed = {"name": "x", "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape}
                typed["contents"] = {field: x.ravel().tolist()}
                request = service_pb2.ModelInferRequest(model_name=kind, inputs=[typed])
                answers.append(grpc.library.InferResult(stub.ModelInfer(request)))
            for answer in answers:
                agree(answer, {"y": x.T})
        many = floats(40_000, 2)
        inputs = http.inputs({"x": many}, binary_data=False)
        agree(http.raw.infer("float", inputs, outputs=as_json), {"y": many.T})
        infinite = {"x": np.array([[np.inf, np.nan]], np.float32)}
        for client in (http, grpc):
            agree(client.infer("float", infinite), {"y": infinite["x"].T})
            agree(client.infer("scalar", {"x": np.array(2, np.float32)}), {"y": np.array(-2, "f")})
        with refused(400, "JSON cannot hold"):
            http.infer("float", infinite, outputs=as_json)


def descriptions(bench: Bench) -> None:
    """The metadata, the configuration and the statistics, as Ultralytics and perf_analyzer read them."""
    plain = scaling(2)
    onnx.helper.set_model_props(plain, {"names": "{0: 'cat'}", "task": "detect"})
    bench.add("plain", plain)
    bench.add("text", text_model(), TEXT_CONFIG)
    with bench.serve() as server:
        for count, client in enumerate(server.clients(), 1):
            assert client.raw.is_server_live() and client.raw.is_server_ready()
            assert client.raw.is_model_ready("plain") and client.raw.is_model_ready("plain", "1")
            assert not client.raw.is_model_ready("plain", "2") and not client.raw.is_model_ready(
                "no"
            )
            assert "statistics" in client.ask("get_server_metadata")["extensions"]

            metadata = client.ask("get_model_metadata", "text")
            shapes = {it["name"]: [*map(int, it["shape"])] for it in metadata["inputs"]}
            assert shapes == {"ids": [-1, -1], "mask": [-1, -1], "scale": [-1, 1]}
            assert metadata["versions"] == ["1"] and metadata["inputs"][0]["datatype"] == "INT64"

            config, batched = (client.ask("get_model_config", it) for it in ("plain", "text"))
            config, batched = config.get("config", config), batched.get("config", batched)
            assert config.get("max_batch_size", 0) == 0 and "dynamic_batching" not in config
            for tensor in config["input"] + config["output"]:
                assert tensor["data_type"] == "TYPE_FP32" and [*map(int, tensor["dims"])] == [-1, 3]
            notes = ast.literal_eval(config["parameters"]["metadata"]["string_value"])
            assert notes == {"names": "{0: 'cat'}", "task": "detect"}
            assert batched["max_batch_size"] == 4 and "dynamic_batching" in batched
            assert [*map(int, batched["output"][0]["dims"])] == [-1, 16]
            assert [(it["kind"], it["count"]) for it in batched["instance_group"]] == [
                ("KIND_CPU", 2)
            ]

            client.infer("text", text_inputs(3, 2))
            with refused(400):
                client.infer("text", ONES)
            totals = client.statistics("text")
            assert int(totals["inference_count"]) == 3 * count == 3 * int(totals["execution_count"])
            for part in ("success", "fail", "queue", "compute_input", "compute_infer"):
                assert int(totals["inference_stats"][part]["count"]) == count
            assert int(totals["inference_stats"]["compute_infer"]["ns"]) > 0
            assert len(client.ask("get_inference_statistics")["model_stats"]) == 2


def batching(bench: Bench) -> None:
    """Eight requests wait for each other and make one batch, and a lone one waits out its delay."""
    delay = "max_batch_size: 16 dynamic_batching {{ max_queue_delay_microseconds: {} {} }}"
    bench.add("patient", scaling(2), delay.format(50_000_000, "preferred_batch_size: [8]"))
    bench.add("brief", scaling(2), delay.format(100_000, ""))
    with bench.serve() as server, ThreadPoolExecutor(8) as pool:

        def call(transport: str, x: np.ndarray) -> None:
            agree(server.client(transport).infer("patient", {"x": x}), {"y": 2 * x})

        list(pool.map(call, [*TRANSPORTS] * 4, floats(8, 1, 3)))
        client = server.client("http")
        totals = client.statistics("patient")
        assert (totals["inference_count"], totals["execution_count"]) == (8, 1)
        assert totals["batch_stats"][0]["batch_size"] == 8
        client.infer("brief", ONES)
        assert 0.1e9 <= client.statistics("brief")["inference_stats"]["queue"]["ns"] < 10e9


def refusals(bench: Bench) -> None:
    bench.add("text", text_model(), TEXT_CONFIG)
    good = text_inputs(2, 5)
    wrong = [
        (good | {"idz": good["ids"]}, 'no input "idz"; the model has "ids" INT64 [-1, -1]'),
        ({"ids": good["ids"]}, '"mask" FP32 [-1, -1] is missing'),
        (good | {"ids": good["ids"].astype(np.int32)}, '"INT32", but the model takes INT64'),
        (good | {"scale": floats(2, 2)}, "[2, 2], but the model takes [-1, 1]"),
        (good | {"scale": floats(1, 1)}, "has 1 rows, but the first input has 2"),
        (text_inputs(5, 5), "has 5 rows, but a batch has from 1 to 4"),
        (good | {"ids": good["ids"] + 50}, "indices"),
    ]
    with bench.serve("--max-bytes 1000000") as server:
        for client in server.clients():
            output = client.library.InferRequestedOutput
            for inputs, phrase in wrong:
                with refused(400, phrase):
                    client.infer("text", inputs)
            lying = client.inputs(good)
            lying[0].set_shape([2, 6])
            with refused(400, "has 80 bytes, but its type and shape need 96"):
                client.raw.infer("text", lying)
            lying[0].set_shape([1] * 10_000)
            with refused(400, "has 10000 axes"):
                client.raw.infer("text", lying)
            with refused(400, 'no output "hidden"', '"vectors"'):
                client.infer("text", good, outputs=[output("hidden")])
            with refused(404, '"test"', '["text"]'):
                client.infer("test", good)
            with refused(404, "it serves [1]"):
                client.infer("text", good, model_version="2")
            with refused(413, "over 1000000 bytes"):
                client.infer("text", text_inputs(4, 100_000))

            with refused(400, "classification"):
                client.infer("text", good, outputs=[output("vectors", class_count=2)])
            shared = output("vectors")
            shared.set_shared_memory("region", 640)
            with refused(400, "shared memory"):
                client.infer("text", good, outputs=[shared])
            client.raw.unregister_system_shared_memory()
            client.raw.unregister_cuda_shared_memory()
            with refused(501, "shared memory"):
                client.raw.register_system_shared_memory("region", "/region", 640)
            option = ("request_" if client.transport == "http" else "") + "compression_algorithm"
            with refused(415, "uncompressed"):
                client.infer("text", good, **{option: "gzip"})
            assert client.infer("text", good).as_numpy("vectors").shape == (2, 5, 16)

        errors: queue.Queue[Exception] = queue.Queue()
        client.raw.start_stream(lambda result, error: errors.put(error))
        with refused(501, "streaming"):
            raise errors.get(timeout=30)
        client.raw.stop_stream()


def control(bench: Bench) -> None:
    """The repository extension, which takes nothing from a client but a name in its listing."""
    for version in (1, 2, 10):
        bench.add("two", scaling(version), "version_policy { latest { num_versions: 2 } }", version)
    bench.add("spare", scaling(3))
    bench.add("stateful", scaling(3), "sequence_batching {}")
    bench.add("../outside", scaling(4))
    with bench.serve("--model-control-mode explicit --load-model two") as server:
        for client in server.clients():

            def index(client: Any = client) -> list[tuple[str, ...]]:
                rows = client.ask("get_model_repository_index")
                rows = rows["models"] if client.transport == "grpc" else rows
                return [(it["name"], it.get("version", ""), it["state"]) for it in rows]

            assert index()[2:] == [("two", "2", "READY"), ("two", "10", "READY")]
            assert index()[0] == ("spare", "", "UNAVAILABLE")
            for asked, factor in (("", 10), ("2", 2)):
                agree(client.infer("two", ONES, model_version=asked), {"y": factor * ONES["x"]})
            client.raw.load_model("spare")
            assert index()[0] == ("spare", "1", "READY") and client.infer("spare", ONES)
            client.raw.unload_model("spare")
            with refused(404):
                client.infer("spare", ONES)

            with refused(400, "`sequence_batching` is not supported"):
                client.raw.load_model("stateful")
            with refused(503, "`sequence_batching` is not supported"):
                client.infer("stateful", ONES)
            for name in (
                "../outside",
                "..%2Foutside",
                str(bench.folder / "outside"),
                "two/2",
                "a\0",
            ):
                with refused(404):
                    client.raw.load_model(name)
            files = {"file:1/model.onnx": scaling(5).SerializeToString()}
            for options in ({"config": "{}"}, {"config": "{}", "files": files}):
                with refused(400, "only from the server's repository"):
                    client.raw.load_model("spare", **options)
            assert not client.raw.is_model_ready("spare") and client.raw.is_server_ready()


def key(bench: Bench) -> None:
    bench.add("plain", scaling(2))
    secret = "0123456789abcdef0123"
    with bench.serve(TRT_API_KEY=secret) as server:
        for client in server.clients():
            assert client.raw.is_server_live() and client.raw.is_server_ready()
            for headers in ({}, {"authorization": f"Bearer {secret[:-1]}"}):
                with refused(401, "API key"):
                    client.infer("plain", ONES, headers=headers)
                with refused(401):
                    client.raw.unload_model("plain", headers=headers)
                with refused(401):
                    client.raw.get_model_config("plain", headers=headers)
            result = client.infer("plain", ONES, headers={"authorization": f"Bearer {secret}"})
            agree(result, {"y": 2 * ONES["x"]})
        assert secret not in server.log.read_text()


if __name__ == "__main__":
    run_checks(__doc__, [results, types, descriptions, batching, refusals, control, key])
