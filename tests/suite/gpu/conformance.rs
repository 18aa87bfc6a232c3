//! What TensorRT alone computes wrongly. docs/conformance.md describes each.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use trt::{
    Backend, Builder, Cache, ContextOptions, DeviceTensor, Onnx, Plan, SessionOptions,
    cuda::{Graph, Stream},
    ndarray::{Array4, ArrayView4, Ix4},
};
use trt_onnx::{DataType::F32, GraphBuilder, shape};

use super::{is_8, load};
use crate::{
    conformance::{check_misread_nodes, misread_nodes},
    support::{Outcome, need, tests},
};

tests! {
    corrected_nodes_follow_onnx,
    a_resnets_widening_block_is_right_however_it_is_launched,
}

fn corrected_nodes_follow_onnx() -> Outcome {
    need::engine()?;
    // TensorRT 8.5 knows opsets up to 17, and takes ten seconds for each build.
    for &opset in if is_8() { &[13][..] } else { &[11, 13, 19] } {
        let (model, x) = misread_nodes(opset);
        let options = SessionOptions::new().backend(Backend::Gpu(0)).cache(Cache::off());
        check_misread_nodes(options.open_onnx(&model).unwrap(), opset, &x);
    }
    Ok(())
}

/// The first block of ResNet-50, with seeded weights.
fn widening_block(random: &mut SmallRng) -> Onnx {
    let mut graph = GraphBuilder::new("block");
    graph.input("x", F32, shape![1, 64, 56, 56]);
    for (name, to, size) in [("a", 64, 1), ("b", 64, 3), ("c", 256, 1), ("d", 256, 1)] {
        let mut values =
            |count| Vec::from_iter((0..count).map(|_| random.random_range(-0.1..0.1_f32)));
        graph.initializer(
            &format!("w{name}"),
            &[to, 64, size, size],
            &values(to * 64 * size * size),
        );
        graph.initializer(&format!("b{name}"), &[to], &values(to));
    }
    graph.nodes(&[
        "a = Conv x wa ba",
        "ra = Relu a",
        "b = Conv ra wb bb pads=1,1,1,1",
        "rb = Relu b",
        "c = Conv rb wc bc",
        "d = Conv x wd bd",
        "sum = Add c d",
        "y = Relu sum",
    ]);
    Onnx::from_bytes(graph.output("y", F32, shape![1, 256, 56, 56]).to_bytes()).unwrap()
}

/// TensorRT-RTX 1.6 on sm_90 gets nearly every replay of this wrong, and some ordinary runs.
fn a_resnets_widening_block_is_right_however_it_is_launched() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let mut random = SmallRng::seed_from_u64(0);
    let model = widening_block(&mut random);
    let mut cpu = SessionOptions::new().backend(Backend::Cpu).open_onnx(&model).unwrap();
    let cases = [(); 2].map(|()| {
        let x =
            Array4::from_shape_simple_fn((1, 64, 56, 56), || random.random_range(-1.0..1.0_f32));
        let y = cpu.run([("x", &x)]).unwrap().get::<f32, Ix4>("y").unwrap().into_owned();
        (x, y)
    });
    let check = |found: ArrayView4<f32>, expected: &Array4<f32>| {
        let worst = (&found - expected).fold(0.0_f32, |most, it| most.max(it.abs()));
        assert!(worst < 0.005, "a value is {worst} off");
    };

    let plan = Builder::new(&device).build(&model).unwrap();
    let without_record = Plan::from_bytes(plan.as_bytes().to_vec()).unwrap();
    for engine in [load(&device, &plan), load(&device, &without_record)] {
        for graphs in [0, 1] {
            let mut context = engine.context_with(&ContextOptions::new().graphs(graphs)).unwrap();
            for (x, y) in cases.iter().cycle().take(20) {
                check(context.run([("x", x)]).unwrap().view("y").unwrap(), y);
            }
            assert_eq!(context.is_replaying(), graphs > 0);
        }
        let (x, y) = &cases[0];
        let x = DeviceTensor::from_array(&device, x).unwrap();
        let bound = engine.context().unwrap().bind([("x", &x)]).unwrap();
        let output = bound.output("y").unwrap();
        let graph = Graph::builder(&device).engine(bound).build().unwrap();
        for _ in 0..10 {
            Stream::new(&device).unwrap().scope(|queue| queue.replay(&graph)).unwrap();
            check(output.to_array().unwrap().view().into_dimensionality().unwrap(), y);
        }
    }
    Ok(())
}
