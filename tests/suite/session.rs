//! `trt::Session` gives the same results, and the same errors, on the CPU and on a GPU.

use trt::{
    Backend, Error, ErrorKind, Flavor, Input, Onnx, Session, SessionOptions, ShapeRange,
    half::f16,
    ndarray::{Array3, Ix1, Ix2, Ix3, array},
};
use trt_onnx::{GraphBuilder, shape};

use crate::support::{
    Outcome, Sandbox, assert_says, doubles, need,
    onnx::{self, F16, F32, I64, Model},
    tests,
};

tests! {
    the_cpu_runs_a_model_and_refuses_wrong_inputs,
    so_does_the_double_of_a_gpu,
    the_cpu_converts_only_types_that_may_stand_for_each_other,
    the_cpu_follows_onnx_where_its_runtime_alone_would_not,
    the_cpu_names_the_node_that_it_cannot_compute,
    the_cpus_non_max_suppression_is_greedy_for_each_image_and_class,
    only_auto_falls_back_and_it_says_why,
    a_failure_to_prepare_the_build_is_no_reason_to_fall_back;
    children: on_the_gpu, fall_back, refuse_to_prepare,
}

fn open(backend: Backend, model: Model) -> trt::Result<Session> {
    // The double's parser takes every model for one with a dynamic batch.
    let model = model.onnx();
    let shape = ShapeRange::fixed(&model.inputs()[0].fixed_shape().unwrap());
    let options = SessionOptions::new().backend(backend);
    options.open_onnx_with(&model, |builder| Ok((builder.shape("x", shape), None)))
}

/// Checks a session that doubles two rows of three.
pub fn check_doubling(backend: Backend) {
    let mut session = open(backend, onnx::doubling(2)).unwrap();
    assert_eq!(session.engine().is_none(), backend == Backend::Cpu);
    assert_says!(session.inputs()[0], "x f32", "x3");
    let x = array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];

    let bytes = array![[1_u8, 2, 3], [4, 5, 6]];
    assert!(matches!(session.run([("z", &x)]), Err(Error::NoSuchTensor { .. })));
    assert!(matches!(session.run([("x", &x), ("x", &x)]), Err(Error::RepeatedInput { .. })));
    assert!(matches!(session.run([] as [(&str, Input); 0]), Err(Error::MissingInput(_))));
    assert!(matches!(session.run([("x", &bytes)]), Err(Error::WrongType { .. })));
    assert!(matches!(session.run([("x", x.t())]), Err(Error::WrongShape { .. })));

    let mut shared = session.share();
    let outputs = session.run([("x", &x)]).unwrap();
    // A transposed copy of a transposed view has the same values, in column-major order.
    let other = (&x * 10.0).t().as_standard_layout().into_owned().reversed_axes();
    let others = shared.run([("x", &other)]).unwrap();
    assert_eq!(outputs.get::<f32, Ix2>("y").unwrap(), &x * 2.0);
    assert_eq!(others.get::<f32, Ix2>("y").unwrap(), &x * 20.0);
    assert_eq!(outputs.shape("y").unwrap(), [2, 3]);
    assert!(matches!(outputs.get::<i64, Ix2>("y"), Err(Error::WrongType { .. })));
    assert!(matches!(outputs.get::<f32, Ix1>("y"), Err(Error::WrongRank { .. })));
}

fn the_cpu_runs_a_model_and_refuses_wrong_inputs() -> Outcome {
    check_doubling(Backend::Cpu);
    Ok(())
}

fn so_does_the_double_of_a_gpu() -> Outcome {
    doubles::newest(Flavor::Rtx)?.sandbox().child("on_the_gpu").exits(0);
    Ok(())
}

fn on_the_gpu() -> Outcome {
    check_doubling(Backend::Gpu(0));
    Ok(())
}

/// Checks sessions that double values of the types which not every backend has.
pub fn check_conversions(backend: Backend) {
    let doubling = |data_type| {
        let model = Model::default().input("x", data_type, &[2]).output("y", data_type, &[2]);
        open(backend, model.node("Add", &["x", "x"], "y")).unwrap()
    };
    let mut halves = doubling(F16);
    let x = array![1.5_f32, -2.0];
    for input in [Input::from(&x), Input::from(&x.mapv(f16::from_f32))] {
        let outputs = halves.run([("x", input)]).unwrap();
        assert_eq!(outputs.get::<f32, Ix1>("y").unwrap(), array![3.0, -4.0]);
        assert_eq!(outputs.get::<f16, Ix1>("y").unwrap()[0], f16::from_f32(3.0));
    }
    let mut integers = doubling(I64);
    for input in [Input::from(&array![7_i32, -1]), Input::from(&array![7_i64, -1])] {
        let outputs = integers.run([("x", input)]).unwrap();
        assert_eq!(outputs.get::<i64, Ix1>("y").unwrap(), array![14, -2]);
    }
    assert!(matches!(integers.run([("x", &x)]), Err(Error::WrongType { .. })));
    // A backend that has only 32 bits must refuse this value, and not wrap it.
    match integers.run([("x", &array![1_i64 << 40, 0])]) {
        Ok(outputs) => assert_eq!(outputs.get::<i64, Ix1>("y").unwrap()[0], 1 << 41),
        Err(error) => assert_says!(error, "do not fit i32"),
    }
}

fn the_cpu_converts_only_types_that_may_stand_for_each_other() -> Outcome {
    check_conversions(Backend::Cpu);
    Ok(())
}

/// The output `y` of a graph on the CPU, for an input `x` of 1 x 2 x 2.
fn on_the_cpu(graph: &mut GraphBuilder, x: [f32; 4]) -> trt::Result<Vec<f32>> {
    let bytes = graph.input("x", F32, shape![1, 2, 2]).output("y", F32, shape![1, 2, 2]).to_bytes();
    let mut session =
        SessionOptions::new().backend(Backend::Cpu).open_onnx(&Onnx::from_bytes(bytes)?)?;
    let x = Array3::from_shape_vec((1, 2, 2), x.into()).unwrap();
    Ok(session.run([("x", &x)])?.get::<f32, Ix3>("y")?.iter().copied().collect())
}

fn the_cpu_follows_onnx_where_its_runtime_alone_would_not() -> Outcome {
    let graph = || GraphBuilder::new("test");
    let truth = ["b = Cast x to=9", "y = Cast b to=1"];
    let given = on_the_cpu(graph().nodes(&truth), [0.0, 0.25, -7.0, f32::INFINITY]);
    assert_eq!(given.unwrap(), [0.0, 1.0, 1.0, 1.0]);

    // Before opset 13 the default axis is 1, and the sum runs over all the axes from there on.
    for (opset, node, expected) in [
        (12, "y = Softmax x", 0.25),
        (12, "y = Softmax x axis=1", 0.25),
        (12, "y = Softmax x axis=2", 0.5),
        (12, "y = LogSoftmax x axis=-2", 0.25_f32.ln()),
        (13, "y = Softmax x axis=1", 0.5),
    ] {
        let given = on_the_cpu(graph().opset(opset).nodes(&[node]), [3.0; 4]).unwrap();
        assert!(given.iter().all(|y| (y - expected).abs() < 1e-6), "{opset} {node}: {given:?}");
    }

    // A window's size and strides may be left to their defaults.
    for node in ["a = Conv x w", "a = ConvTranspose x w"] {
        let mut graph = graph();
        graph.initializer("w", &[2, 2, 1], &[2.0_f32, 0.0, 0.0, 2.0]).nodes(&[node]);
        graph.node(trt_onnx::Node::new("MaxPool", &["a"], &["y"]).attribute("kernel_shape", [1]));
        assert_eq!(on_the_cpu(&mut graph, [1.0, 2.0, 3.0, 4.0]).unwrap(), [2.0, 4.0, 6.0, 8.0]);
    }

    let with_big = |nodes: &[&str]| {
        let mut graph = graph();
        graph.initializer("zero", &[1], &[0_i64]).initializer("big", &[1], &[i64::MAX]);
        on_the_cpu(graph.nodes(nodes), [1.0; 4])
    };
    assert_eq!(with_big(&["y = Slice x zero big zero"]).unwrap(), [1.0; 4]);
    let sum = with_big(&["i = Cast x to=7", "sum = Add i big", "y = Cast sum to=1"]);
    assert_says!(sum.unwrap_err(), "\"big\", which needs 64 bits");
    Ok(())
}

fn the_cpu_names_the_node_that_it_cannot_compute() -> Outcome {
    let run = |nodes: &[&str], x| on_the_cpu(GraphBuilder::new("test").nodes(nodes), [x; 4]);
    let square = ["i = Cast x to=i64", "square = Mul i i", "y = Cast square to=f32"];
    assert_eq!(run(&square, 40_000.0).unwrap(), [1.6e9; 4]);
    assert_says!(run(&square, 1e5).unwrap_err(), "node \"square\" (Mul)", "64 bits", "on a GPU");
    assert_says!(run(&square, 1e10).unwrap_err(), "node \"i\" (Cast)", "64 bits");

    let bytes = ["u = Cast x to=u8", "sum = Add u u", "y = Cast sum to=f32"];
    assert_says!(run(&bytes, 1.0).unwrap_err(), "node \"sum\" (Add)", "help: use a GPU");

    let least =
        ["m = Constant value_int=-1", "i = Cast x to=i32", "q = Div i m", "y = Cast q to=f32"];
    assert_says!(run(&least, i32::MIN as f32).unwrap_err(), "overflow");

    // These are refused before any run.
    for (nodes, said) in [
        (["c = Identity x", "y = Conv c c kernel_shape=1,1,1"], "node \"y\" (Conv) over 3 axes"),
        (["d = Cast x to=f64", "y = Add d d"], "node \"y\" (Add) on float64"),
    ] {
        let mut graph = GraphBuilder::new("test");
        graph.input("x", F32, shape![1]).nodes(&nodes).output("y", F32, shape![1]);
        let onnx = Onnx::from_bytes(graph.to_bytes()).unwrap();
        assert_says!(
            SessionOptions::new().backend(Backend::Cpu).open_onnx(&onnx).unwrap_err(),
            said
        );
    }
    Ok(())
}

fn the_cpus_non_max_suppression_is_greedy_for_each_image_and_class() -> Outcome {
    use rand::{Rng, SeedableRng, rngs::SmallRng};
    let mut rng = SmallRng::seed_from_u64(1);
    for (most, iou, least, is_centred) in [
        (100, 0.3, 0.2, false),
        (3, 0.5, 0.0, true),
        (i64::MAX, 0.0, 0.5, false),
        (9, 0.4, 1.0, false),
        (0, 0.4, 0.0, false),
    ] {
        let mut graph = GraphBuilder::new("test");
        graph
            .input("boxes", F32, shape![2, 40, 4])
            .input("scores", F32, shape![2, 3, 40])
            .initializer("most", &[1], &[most])
            .initializer("iou", &[], &[iou])
            .initializer("least", &[1], &[least])
            .nodes(&[&format!(
                "y = NonMaxSuppression boxes scores most iou least center_point_box={}",
                u8::from(is_centred)
            )])
            .output("y", trt_onnx::DataType::I64, shape!["kept", 3]);
        let onnx = Onnx::from_bytes(graph.to_bytes()).unwrap();
        let mut session = SessionOptions::new().backend(Backend::Cpu).open_onnx(&onnx).unwrap();
        let boxes = Array3::from_shape_simple_fn((2, 40, 4), || rng.random_range(0.0..9.0_f32));
        let scores =
            Array3::from_shape_simple_fn((2, 3, 40), || rng.random_range(0..20) as f32 / 20.0);

        let overlap = |image: usize, pair: [usize; 2]| {
            let [a, b] = pair.map(|at| {
                [0, 1].map(|axis| match [axis, axis + 2].map(|column| boxes[[image, at, column]]) {
                    [centre, side] if is_centred => [centre - side / 2.0, centre + side / 2.0],
                    [one, other] => [one.min(other), one.max(other)],
                })
            });
            let area =
                |it: [[f32; 2]; 2]| (it[0][1] - it[0][0]).max(0.0) * (it[1][1] - it[1][0]).max(0.0);
            let shared =
                area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
            shared / (area(a) + area(b) - shared)
        };
        let mut expected = Vec::new();
        for (image, class) in (0..6).map(|at| (at / 3, at % 3)) {
            let mut order =
                Vec::from_iter((0..40).filter(|at| scores[[image, class, *at]] > least));
            order.sort_by(|a, b| scores[[image, class, *b]].total_cmp(&scores[[image, class, *a]]));
            let mut kept = Vec::new();
            for at in order {
                if (kept.len() as i64) < most
                    && kept.iter().all(|better| overlap(image, [at, *better]) <= iou)
                {
                    kept.push(at);
                }
            }
            expected.extend(kept.into_iter().flat_map(|at| [image, class, at].map(|it| it as i64)));
        }
        let outputs = session.run([("boxes", &boxes), ("scores", &scores)]).unwrap();
        let given = outputs.get::<i64, trt::ndarray::Ix2>("y").unwrap();
        assert_eq!(Vec::from_iter(given.iter().copied()), expected, "{most} {iou} {least}");
    }
    Ok(())
}

fn only_auto_falls_back_and_it_says_why() -> Outcome {
    need::no_gpu()?;
    Sandbox::new().child("fall_back").exits(0);
    Ok(())
}

fn fall_back() -> Outcome {
    let session = open(Backend::Auto, onnx::doubling(2)).unwrap();
    assert!(session.engine().is_none());
    assert_eq!(session.fallback_reason().unwrap().kind(), ErrorKind::Unavailable);
    assert!(open(Backend::Cpu, onnx::doubling(2)).unwrap().fallback_reason().is_none());
    let refusal = open(Backend::Gpu(0), onnx::doubling(2)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    Ok(())
}

fn a_failure_to_prepare_the_build_is_no_reason_to_fall_back() -> Outcome {
    doubles::newest(Flavor::Rtx)?.sandbox().child("refuse_to_prepare").exits(0);
    Ok(())
}

fn refuse_to_prepare() -> Outcome {
    let refuse = |_| Err(Box::<dyn std::error::Error>::from("not this model"));
    let opened = SessionOptions::new().open_onnx_with(&onnx::doubling(2).onnx(), refuse);
    assert_eq!(opened.unwrap_err().to_string(), "not this model");
    Ok(())
}
