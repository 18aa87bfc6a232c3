//! `trt serve` on a real GPU, with Triton's own clients.

use crate::{
    serving::check,
    support::{Outcome, need, tests},
};

tests! {
    served_results_are_onnx_runtimes,
    served_versions_are_swapped_under_load,
}

fn served_results_are_onnx_runtimes() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    check("check_serve.py", "results --device 0")
}

fn served_versions_are_swapped_under_load() -> Outcome {
    need::engine().and_then(|_| need::rtx())?;
    check("stress_serve.py", "swap --device 0")
}
