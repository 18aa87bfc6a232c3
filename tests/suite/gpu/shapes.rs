//! Types, profiles, shape tensors and outputs that depend on the data.

use trt::{
    Builder, ContextOptions, DataType, Engine, Error, Input, ShapeRange, TensorFormat,
    half::{bf16, f16},
    ndarray::{Array1, Array2, Array4, ArrayD, Dimension, Ix0, Ix1, Ix2, IxDyn, arr0, array},
};

use super::{build, is_8, load, rows};
use crate::support::{
    Outcome, assert_says, need,
    onnx::{self, BF16, BOOL, F4, F8, F32, I4, I8, I32, I64, Model, U8},
    tests,
};

tests! {
    the_newer_types_go_in_and_out,
    narrow_types_go_as_bytes,
    four_bit_types_go_two_to_a_byte,
    vectorised_tensors_have_the_shape_of_their_memory,
    a_build_gives_an_input_another_format,
    scalars_and_empty_tensors,
    each_profile_has_its_own_range,
    shape_tensors_go_in_and_out,
    an_output_sized_by_a_shape_tensor_keeps_its_graph,
    an_output_may_depend_on_the_data,
}

fn the_newer_types_go_in_and_out() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let mut model = Model::default();
    for (name, data_type) in [("bf16", BF16), ("i8", I8), ("u8", U8), ("i64", I64), ("bool", BOOL)]
    {
        let [wide, given, narrow] =
            ["wide", "given", "narrow"].map(|role| format!("{role}_{name}"));
        model = model.input(name, data_type, &[2]).cast(name, F32, &wide).output(&wide, F32, &[2]);
        model = model.input(&given, F32, &[2]).cast(&given, data_type, &narrow).output(
            &narrow,
            data_type,
            &[2],
        );
    }
    let mut context = build(&device, model).context().unwrap();
    let values =
        [[1.5_f32, -3e30], [-7.0, 100.0], [0.0, 255.0], [-1.0, 1_099_511_627_776.0], [1.0, 0.0]]
            .map(Array1::from_iter);
    let (b, i, u) = (values[0].mapv(bf16::from_f32), array![-7_i8, 100], array![0_u8, 255]);
    let (long, truth) = (array![-1_i64, 1 << 40], array![true, false]);
    let names = ["bf16", "i8", "u8", "i64", "bool"];
    let typed = [Input::from(&b), (&i).into(), (&u).into(), (&long).into(), (&truth).into()];
    let floats =
        names.iter().zip(&values).map(|(name, values)| (format!("given_{name}"), values.into()));
    let outputs =
        context.run(names.map(String::from).into_iter().zip(typed).chain(floats)).unwrap();

    assert_eq!(outputs.view::<f32, Ix1>("wide_bf16").unwrap(), b.mapv(bf16::to_f32));
    for (name, expected) in names.iter().zip(&values).skip(1) {
        assert_eq!(outputs.view::<f32, Ix1>(&format!("wide_{name}")).unwrap(), expected);
    }
    assert_eq!(outputs.view::<bf16, Ix1>("narrow_bf16").unwrap(), b);
    assert_eq!(outputs.view::<i8, Ix1>("narrow_i8").unwrap(), i);
    assert_eq!(outputs.view::<u8, Ix1>("narrow_u8").unwrap(), u);
    assert_eq!(outputs.view::<i64, Ix1>("narrow_i64").unwrap(), long);
    assert_eq!(outputs.view::<bool, Ix1>("narrow_bool").unwrap(), truth);
    Ok(())
}

fn narrow_types_go_as_bytes() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    let model = Model::default().input("x", F8, &[4]).constant("scale", F32, &[], &[2.0_f32]);
    let model = model.node("DequantizeLinear", &["x", "scale"], "y").output("y", F32, &[4]);
    let mut context = build(&device, model).context().unwrap();
    // In E4M3: 0, 1, -2 and 0.5.
    let outputs = context
        .run([("x", Input::bytes(DataType::F8, &[4], &[0, 0x38, 0xc0, 0x30]).unwrap())])
        .unwrap();
    assert_eq!(
        outputs.bytes("y").unwrap(),
        trt::bytemuck::cast_slice::<f32, u8>(&[0.0, 2.0, -4.0, 1.0])
    );
    assert_says!(
        Input::bytes(DataType::I4, &[3], &[0]).unwrap_err(),
        "i4 3 does not fit its 1 bytes"
    );
    Ok(())
}

fn four_bit_types_go_two_to_a_byte() -> Outcome {
    let device = need::engine()?;
    need::rtx()?;
    // The sixteen codes, over and over, with the earlier of each pair in the low half of its byte.
    let bytes: Vec<u8> = (0..32).map(|i| (2 * i % 16) | ((2 * i + 1) % 16) << 4).collect();
    let integer = |code: usize| code as f32 - if code < 8 { 0.0 } else { 16.0 };
    let float = |code: usize| {
        [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8] * if code < 8 { 1.0 } else { -1.0 }
    };
    for (declared, data_type, value) in
        [(I4, DataType::I4, integer as fn(usize) -> f32), (F4, DataType::F4, float)]
    {
        let model = Model::default().input("x", declared, &[2, 32]);
        let model = model.constant("scale", F32, &[2, 2], &[2.0_f32; 4]).node_with(
            "DequantizeLinear",
            &["x", "scale"],
            "y",
            &[("axis", 1), ("block_size", 16)],
        );
        let mut context = build(&device, model.output("y", F32, &[2, 32])).context().unwrap();
        let outputs = context.run([("x", Input::bytes(data_type, &[2, 32], &bytes).unwrap())]);
        let expected = Array2::from_shape_fn((2, 32), |(_, i)| 2.0 * value(i % 16));
        assert_eq!(outputs.unwrap().view::<f32, Ix2>("y").unwrap(), expected, "{data_type}");
    }
    Ok(())
}

fn a_build_gives_an_input_another_format() -> Outcome {
    let device = need::engine()?;
    let model = Model::default().input("x", F32, &[1, 5, 3, 7]).node("Add", &["x", "x"], "y");
    let model = model.output("y", F32, &[1, 5, 3, 7]).onnx();
    let builder = Builder::new(&device).io_format("x", DataType::F16, &[TensorFormat::Hwc8]);
    // TensorRT 8.5 has no version-compatible plans.
    let builder = builder.fp16(true).version_compatible(!is_8()).exclude_lean_runtime(!is_8());
    let mut context = load(&device, &builder.build(&model).unwrap()).context().unwrap();
    let value = |c, h, w| if c < 5 { (c * 21 + h * 7 + w) as f32 } else { 0.0 };
    let x = Array4::from_shape_fn((1, 3, 7, 8), |(_, h, w, c)| f16::from_f32(value(c, h, w)));
    let y = Array4::from_shape_fn((1, 5, 3, 7), |(_, c, h, w)| 2.0 * value(c, h, w));
    assert_eq!(context.run([("x", &x)]).unwrap().view::<f32, IxDyn>("y").unwrap(), y.into_dyn());
    Ok(())
}

/// The plan of tests/gpu/formats.cpp, where TensorRT itself converts to and from each format.
fn vectorised_tensors_have_the_shape_of_their_memory() -> Outcome {
    let device = need::engine()?;
    let plan = need::path("TRT_TEST_FORMATS", "formats", "the plan of tests/gpu/formats.cpp")?;
    let mut context = Engine::load(&device, plan).unwrap().context().unwrap();
    // Five channels of 2 x 3 x 7, each with its shape in memory and the place of [n, c, d, h, w].
    type Place = fn([usize; 5]) -> Vec<usize>;
    let formats: [(&str, &[usize], Place); 5] = [
        ("chw2", &[5, 1, 3, 7, 2], |[n, c, d, h, w]| vec![n, c, d / 2, h, w, d % 2]),
        ("hwc8", &[5, 3, 7, 8], |[n, c, d, h, w]| vec![n, c, h, w, d]),
        ("hwc16", &[5, 3, 7, 16], |[n, c, d, h, w]| vec![n, c, h, w, d]),
        ("dhwc8", &[2, 3, 7, 8], |[n, c, d, h, w]| vec![n, d, h, w, c]),
        ("cdhw32", &[1, 2, 3, 7, 32], |[n, c, d, h, w]| vec![n, c / 32, d, h, w, c % 32]),
    ];
    for batch in [1, 3, 3, 3] {
        let count = batch * 210;
        let plain = Array1::from_iter((1..=count).map(|n| f16::from_f32(n as f32)));
        let plain = plain.into_shape_with_order(vec![batch, 5, 2, 3, 7]).unwrap();
        let places = |place: Place| {
            plain.indexed_iter().map(move |(at, x)| (place(at.slice().try_into().unwrap()), *x))
        };
        let packed = formats.map(|(name, shape, place)| {
            let mut packed = ArrayD::from_elem([&[batch], shape].concat(), f16::ZERO);
            places(place).for_each(|(at, x)| packed[&at[..]] = x);
            (format!("in_{name}"), packed)
        });
        let inputs = packed.iter().map(|(name, values)| (name.as_str(), values));
        let outputs = context.run(inputs.chain([("plain", &plain)])).unwrap();
        for ((name, _, place), (_, packed)) in formats.iter().zip(&packed) {
            assert_eq!(outputs.view::<f16, IxDyn>(&format!("from_{name}")).unwrap(), plain);
            let converted = outputs.view::<f16, IxDyn>(&format!("to_{name}")).unwrap();
            assert_eq!(converted.shape(), packed.shape());
            assert!(places(*place).all(|(at, x)| converted[&at[..]] == x), "{name}");
        }
    }
    assert!(context.is_replaying());
    Ok(())
}

fn scalars_and_empty_tensors() -> Outcome {
    let device = need::engine()?;
    let model = Model::default().input("x", F32, &[-1, 3]).input("k", F32, &[]).node(
        "Mul",
        &["x", "k"],
        "y",
    );
    let model =
        model.node("Neg", &["k"], "minus").output("y", F32, &[-1, 3]).output("minus", F32, &[]);
    let builder = Builder::new(&device).shape("x", ShapeRange::new(&[0, 3], &[2, 3], &[4, 3]));
    let mut context = load(&device, &builder.build(&model.onnx()).unwrap()).context().unwrap();
    for (round, count) in [2, 0, 0, 0, 3].into_iter().enumerate() {
        let (x, k) = (rows(count, round), arr0(round as f32));
        let outputs = context.run([("x", Input::from(&x)), ("k", (&k).into())]).unwrap();
        assert_eq!(outputs.view::<f32, Ix2>("y").unwrap(), &x * k[()]);
        assert_eq!(outputs.view::<f32, Ix0>("minus").unwrap()[()], -k[()]);
    }
    Ok(())
}

fn each_profile_has_its_own_range() -> Outcome {
    let device = need::engine()?;
    // The first allows one shape only, which TensorRT 8 reports as a fixed one.
    let builder = Builder::new(&device).shape("x", ShapeRange::fixed(&[1, 3]));
    let builder = builder.next_profile().shape("x", ShapeRange::new(&[5, 3], &[6, 3], &[99, 3]));
    let engine = load(&device, &builder.build(&onnx::doubling(-1).onnx()).unwrap());
    assert_eq!(
        (engine.profile_count(), &engine.profile_range(1, "x").unwrap().max[..]),
        (2, &[99, 3][..])
    );

    let on = |profile| engine.context_with(&ContextOptions::new().profile(profile));
    let mut contexts = [on(1).unwrap(), on(0).unwrap()];
    for round in 0..3 {
        for (context, (good, bad)) in contexts.iter_mut().zip([(99, 1), (1, 99)]) {
            let x = rows(good, round);
            assert_eq!(context.run([("x", &x)]).unwrap().view::<f32, Ix2>("y").unwrap(), &x * 2.0);
            assert!(matches!(context.run([("x", &rows(bad, 0))]), Err(Error::WrongShape { .. })));
        }
    }
    assert!(matches!(on(2), Err(Error::NoSuchProfile { count: 2, .. })));
    assert_eq!(
        matches!(on(1), Err(Error::Unsupported { needs: Some(needs), .. }) if (needs.major, needs.minor) == (8, 6)),
        is_8()
    );
    Ok(())
}

fn shape_tensors_go_in_and_out() -> Outcome {
    let device = need::engine()?;
    let model = Model::default()
        .input("x", F32, &[1, 1])
        .input("size", I32, &[2])
        .cast("size", I64, "wide");
    let model = model
        .node("Expand", &["x", "wide"], "y")
        .node("Shape", &["y"], "shape")
        .cast("shape", I32, "told");
    let model = model.output("y", F32, &[-1, -2]).output("told", I32, &[2]);
    let builder = Builder::new(&device).shape("size", ShapeRange::new(&[1, 1], &[2, 2], &[8, 8]));
    let mut context = load(&device, &builder.build(&model.onnx()).unwrap()).context().unwrap();
    let mut run = |size: [i32; 2], value: f32| {
        let (x, size) = (array![[value]], Array1::from_iter(size));
        let outputs = context.run([("x", Input::from(&x)), ("size", (&size).into())])?;
        assert_eq!(
            outputs.view::<f32, Ix2>("y")?,
            Array2::from_elem((size[0] as usize, size[1] as usize), value)
        );
        assert_eq!(outputs.view::<i32, Ix1>("told")?, size);
        Ok::<_, Error>(())
    };
    for (round, size) in
        [[2, 3], [2, 3], [2, 3], [8, 1], [2, 3], [8, 1], [8, 1], [2, 3]].into_iter().enumerate()
    {
        run(size, round as f32).unwrap();
    }
    println!("{}", run([900, 900], 0.0).unwrap_err());
    run([3, 2], 9.0).unwrap();
    Ok(())
}

fn an_output_sized_by_a_shape_tensor_keeps_its_graph() -> Outcome {
    let device = need::engine()?;
    let model = Model::default().input("x", F32, &[1, 1]).input("size", I32, &[2]);
    let model = model.cast("size", I64, "wide").node("Expand", &["x", "wide"], "y");
    let builder = Builder::new(&device).shape("size", ShapeRange::new(&[1, 1], &[2, 2], &[8, 8]));
    let plan = builder.build(&model.output("y", F32, &[-1, -2]).onnx()).unwrap();
    let mut context = load(&device, &plan).context().unwrap();
    for rows in [5, 2] {
        for value in [1.0_f32, 2.0, 3.0] {
            let (x, size) = (array![[value]], array![rows as i32, 3]);
            let outputs = context.run([("x", Input::from(&x)), ("size", (&size).into())]).unwrap();
            assert_eq!(outputs.view::<f32, Ix2>("y").unwrap(), Array2::from_elem((rows, 3), value));
        }
        // TensorRT-RTX 1.6 gives this engine no graph.
        assert!(context.is_replaying() || need::rtx().is_ok());
    }
    Ok(())
}

fn an_output_may_depend_on_the_data() -> Outcome {
    let device = need::engine()?;
    need::when(need::rtx().is_err(), "standard", "a TensorRT with NonZero, which RTX lacks")?;
    let model = Model::default()
        .input("x", F32, &[600])
        .node("NonZero", &["x"], "found")
        .cast("found", I32, "y");
    let mut context = build(&device, model.output("y", I32, &[1, -1])).context().unwrap();
    for step in [100, 7, 7, 7, 0, 1, 300] {
        let x = Array1::from_shape_fn(600, |i| f32::from(step > 0 && i % step == 0));
        let expected: Vec<_> = (0..600).filter(|&i| x[i as usize] > 0.0).collect();
        let outputs =
            context.run([("x", &x)]).unwrap_or_else(|error| panic!("step {step}: {error}"));
        assert_eq!(outputs.shape("y").unwrap(), [1, expected.len()]);
        assert!(outputs.view::<i32, Ix2>("y").unwrap().iter().eq(&expected));
        let on_device = context.run_on_device([("x", &x)]).unwrap();
        assert!(on_device.to_array::<i32>("y").unwrap().iter().eq(&expected));
    }
    assert!(!context.is_replaying());
    Ok(())
}
