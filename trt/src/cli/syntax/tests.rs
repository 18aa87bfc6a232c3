use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use super::*;

#[test]
fn reads_trtexecs_shapes() {
    assert_eq!(shape("images:1x3x8"), Ok(("images".into(), vec![1, 3, 8])));
    assert_eq!(shape("'input:0':0"), Ok(("input:0".into(), vec![0])));
    assert_eq!(shape("onnx::Add_0:scalar"), Ok(("onnx::Add_0".into(), vec![])));
    assert_eq!(shape("x:"), shape("x:scalar"));
    assert_eq!(trtexec_input("'x:0':a:b.bin"), Ok(("x:0".into(), "a:b.bin".into())));
    for bad in ["", "x", ":1", "x:1x", "x:-1x3", "x:1*3", "x:99999999999999999999"] {
        assert!(shape(bad).unwrap_err().contains("\nhelp: "), "{bad}");
    }
}

#[test]
fn sizes_are_mebibytes_unless_they_say() {
    assert_eq!(size("16"), Ok(16 << 20));
    assert_eq!(size("1.5G"), Ok(3 << 29));
    assert_eq!(pool("workspace:2048MiB"), Ok((Pool::Workspace, 1 << 31)));
    for bad in ["", "-1", "nan", "inf", "1T", "1e30", "é"] {
        assert!(size(bad).is_err(), "{bad}");
    }
    assert_eq!(pool("dlaSRAM:0.7"), Ok((Pool::Dla(DlaPool::Sram), 1 << 19)));
    assert!(pool("heap:1").unwrap_err().contains("not a pool"));
}

#[test]
fn a_budget_is_in_bytes_unless_it_says() {
    use WeightBudget::*;
    let budgets = ["-2", "-1", "0", "4096", "1.5K", "12.5%"].map(|text| budget(text).unwrap());
    assert_eq!(budgets, [Off, Automatic, Bytes(0), Bytes(4096), Bytes(1536), Percent(12.5)]);
    for bad in ["", "-3", "101%", "1.5", "1e3", "%"] {
        assert!(budget(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_format_may_leave_out_its_type() {
    let both = vec![TensorFormat::Linear, TensorFormat::Hwc8];
    assert_eq!(io_format("fp16:chw+hwc8"), Ok((Some(DataType::F16), both.clone())));
    assert_eq!(io_format("chw+hwc8"), Ok((None, both)));
    assert!(["fp16", "half:chw", "fp16:", "chw+"].iter().all(|bad| io_format(bad).is_err()));
}

#[test]
fn any_text_gives_a_value_or_a_remedy() {
    let pieces = "' : x + - % . 1 0 e G é fp16 chw scalar workspace 99999999999999999999";
    let pieces: Vec<_> = pieces.split(' ').collect();
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..5000 {
        let count = random.random_range(0..6);
        let text: String = (0..count).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let errors = [
            shape(&text).err(),
            trtexec_input(&text).err(),
            pool(&text).err(),
            budget(&text).err(),
            io_format(&text).err(),
            layer_types(&text).err(),
            tactic(&text).err(),
        ];
        assert!(errors.iter().flatten().all(|error| error.contains("\nhelp: ")), "{text}");
    }
}
