//! Types, profiles, shape tensors and outputs that depend on the data.

use trt::{
    Builder, ContextOptions, DataType, Error, Input, ShapeRange,
    half::bf16,
    ndarray::{Array1, Array2, Ix0, Ix1, Ix2, arr0, array},
};

use super::{build, is_8, load, rows};
use crate::support::{
    Outcome, assert_says, need,
    onnx::{self, BF16, BOOL, F8, F32, I8, I32, I64, Model, U8},
    tests,
};

tests! {
    the_newer_types_go_in_and_out,
    narrow_types_go_as_bytes,
    scalars_and_empty_tensors,
    each_profile_has_its_own_range,
    shape_tensors_go_in_and_out,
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
        matches!(on(1), Err(Error::Unsupported { needs: Some(needs), .. }) if needs.major == 10),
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
