"""An encoder of BERT's shape with random weights and an open batch, for speed_serve.py."""

import numpy as np
import onnx
from serving import parse

VOCABULARY, HEAD = 30522, 64
# One layer, whose number replaces @. Its input is x@.
LAYER = """
    q@ = MatMul(x@, wq@)  qb@ = Add(q@, bias)  qs@ = Reshape(qb@, split)  qt@ = Transpose<perm = [0, 2, 1, 3]>(qs@)
    k@ = MatMul(x@, wk@)  kb@ = Add(k@, bias)  ks@ = Reshape(kb@, split)  kt@ = Transpose<perm = [0, 2, 3, 1]>(ks@)
    v@ = MatMul(x@, wv@)  vb@ = Add(v@, bias)  vs@ = Reshape(vb@, split)  vt@ = Transpose<perm = [0, 2, 1, 3]>(vs@)
    scores@ = MatMul(qt@, kt@)  scaled@ = Mul(scores@, scale)  masked@ = Add(scaled@, mask)
    shares@ = Softmax<axis = -1>(masked@)  mixed@ = MatMul(shares@, vt@)
    turned@ = Transpose<perm = [0, 2, 1, 3]>(mixed@)  joined@ = Reshape(turned@, join)
    o@ = MatMul(joined@, wo@)  ob@ = Add(o@, bias)  sum@ = Add(ob@, x@)
    middle@ = LayerNormalization(sum@, gain, bias)
    up@ = MatMul(middle@, wup@)  upb@ = Add(up@, wide_bias)  bent@ = Gelu(upb@)
    down@ = MatMul(bent@, wdown@)  downb@ = Add(down@, bias)  total@ = Add(downb@, middle@)
"""


def encoder(layers: int, width: int, tokens: int, kind: type[np.floating]) -> onnx.ModelProto:
    """It computes in `kind`. BERT-base has 12 layers and a width of 768."""
    rng = np.random.default_rng(1)

    def random(*shape: int) -> np.ndarray:
        return ((rng.random(shape, np.float32) - 0.5) * 0.07).astype(kind)

    weights = {
        "words": random(VOCABULARY, width),
        "places": random(1, tokens, width),
        "gain": 1 + random(width),
        "bias": random(width),
        "wide_bias": random(4 * width),
        "head": random(width, 2),
        "scale": np.array(HEAD**-0.5, kind),
        "one": np.array(1, kind),
        "far": np.array(10_000, kind),
        "axes": np.array([1, 2]),
        "split": np.array([-1, tokens, width // HEAD, HEAD]),
        "join": np.array([-1, tokens, width]),
    }
    nodes = f"""
        rows = Gather(words, input_ids)  placed = Add(rows, places)
        x0 = LayerNormalization(placed, gain, bias)
        kept = Cast<to = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))}>(attention_mask)
        lost = Sub(kept, one)  flat = Mul(lost, far)  mask = Unsqueeze(flat, axes)
    """
    for layer in range(layers):
        weights |= {f"w{part}{layer}": random(width, width) for part in "qkvo"}
        weights |= {
            f"wup{layer}": random(width, 4 * width),
            f"wdown{layer}": random(4 * width, width),
        }
        nodes += LAYER.replace("@", str(layer))
        nodes += f"x{layer + 1} = LayerNormalization(total{layer}, gain, bias)"
    nodes += f" last = MatMul(x{layers}, head)  logits = Cast<to = 1>(last)"
    inputs = f"int32[n, {tokens}] input_ids, int32[n, {tokens}] attention_mask"
    return parse(f"({inputs}) => (float[n, {tokens}, 2] logits) {{ {nodes} }}", **weights)
