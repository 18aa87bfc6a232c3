use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::{text::Message, *};

const WHOLE: &str = r#"
name: "encoder"  # the folder's name
platform: "onnxruntime_onnx"
max_batch_size : 16
input [
  { name: "ids", data_type: TYPE_INT64, dims: [ -1 ], optional: false },
  { name: "kind" data_type: TYPE_INT32 dims: 1 reshape: { shape: [ ] } }
]
output < name: 'scores' data_type: TYPE_FP32 dims: [-1, 2] label_filename: "labels.txt" >;
version_policy: { specific { versions: [1, 3] } }
dynamic_batching {
  preferred_batch_size: [4, 8]
  max_queue_delay_microseconds: 100
  default_queue_policy { max_queue_size: 5 default_timeout_microseconds: 2000 }
}
instance_group [{ count: 2 kind: KIND_GPU gpus: [0, 1] }, { kind: KIND_CPU }]
parameters { key: "metadata" value { string_value: "{'a': " '"\303\xa9\u732b\n"}' } }
optimization { cuda { graphs: true } execution_accelerators { gpu_execution_accelerator: [{
  name: "tensorrt"
  parameters { key: "precision_mode" value: "FP16" }
  parameters { key: "trt_engine_cache_enable" value: "1" }
  parameters { key: "trt_profile_max_shapes" value: "ids:16x512" }
}]}}
model_transaction_policy { decoupled: False }
"#;

#[test]
fn every_honoured_setting_is_read() {
    let tensor = |name: &str, data_type, dims: &[_], reshape| TensorConfig {
        name: name.into(),
        data_type: Some(data_type),
        dims: dims.into(),
        reshape,
    };
    let places = [(Place::Gpu(Some(0)), 2), (Place::Gpu(Some(1)), 2), (Place::Cpu, 1)];
    let expected = Config {
        max_batch_size: 16,
        batching: Batching {
            delay: Duration::from_micros(100),
            preferred_sizes: vec![4, 8],
            queue_limit: Some(5),
            timeout: Some(Duration::from_millis(2)),
        },
        instances: places.map(|(place, count)| Instances { place, count }).into(),
        fp16: true,
        profile_shapes: ["", "", "ids:16x512"].map(String::from),
        name: Some("encoder".into()),
        file: Some("model.onnx".into()),
        versions: Versions::Specific(vec![1, 3]),
        inputs: vec![
            tensor("ids", DataType::Int64, &[None], None),
            tensor("kind", DataType::Int32, &[Some(1)], Some(Vec::new())),
        ],
        outputs: vec![tensor("scores", DataType::Fp32, &[None, Some(2)], None)],
        parameters: [("metadata".into(), "{'a': \"é猫\n\"}".into())].into(),
        ignored: ["cuda", "label_filename", "trt_engine_cache_enable"].map(String::from).into(),
    };
    assert_eq!(read::config(WHOLE), Ok(expected.clone()));
    assert_eq!(expected.input_shape("kind"), Some(vec![None]));
    assert_eq!(read::config(" # nothing\n"), Ok(Config::default()));
}

#[test]
fn the_file_is_read_as_windows_saves_it() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(Config::of(folder.path()), Ok(Config::default()));
    let text = format!("\u{feff}{}", WHOLE.replace('\n', " \t\r\n"));
    let wide = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.into_bytes(), wide] {
        std::fs::write(folder.path().join(FILE), bytes).unwrap();
        assert_eq!(Config::of(folder.path()), read::config(WHOLE));
    }
}

#[test]
fn what_would_change_results_is_refused_by_name_and_line() {
    let int8 = r#"optimization { execution_accelerators { gpu_execution_accelerator {
        parameters { key: "precision_mode" value: "INT8" } } } }"#;
    for (text, said) in [
        ("\n\nsequence_batching { }", "line 3: `sequence_batching` is not supported"),
        ("ensemble_scheduling { step [] }", "`ensemble_scheduling` is not supported"),
        ("platform: 'ensemble'", "`platform` is \"ensemble\""),
        ("backend: 'python'", "`backend` is \"python\""),
        ("batch_input [{}]", "`batch_input` is not"),
        ("model_transaction_policy { decoupled: true }", "`decoupled` is not"),
        ("input { name: 'a' allow_ragged_batch: true }", "`allow_ragged_batch` is not"),
        ("input { name: 'a' data_type: TYPE_STRING }", "`data_type` must be one of TYPE_BOOL"),
        ("input { name: 'a' dims: [2, -1] reshape { shape: [-1, 2] } }", "has a `reshape`"),
        ("input { dims: 1 }", "`input` has no name"),
        ("instance_group { profile: '1' }", "first profile"),
        ("version_policy { all {} latest {} }", "`all` is not"),
        ("default_model_filename: '../../other.plan'", "with no folder"),
        ("max_batch_size: 8 max_batch_size: 4", "`max_batch_size` is given twice"),
        ("max_batch_size: -1", "must be a whole number"),
        ("max_batch_size: 010", "must be a whole number"),
        ("max_bacth_size: 8", "`max_bacth_size` is not"),
        ("name: “a”", "expected a value, and found '“'"),
        ("name: 'a\n'", "line 1: a quote is not closed"),
        ("input {\nname: 'a'", "line 2: expected a setting or a closing brace, but the file ends"),
        (int8, "line 2: `parameters` has \"precision_mode\" as \"INT8\""),
        (&"a {".repeat(100_000), "nested too deeply"),
    ] {
        let problem = read::config(text).unwrap_err();
        assert!(problem.contains(said), "{said:?} is not in {problem:?}");
    }
}

#[test]
fn damaged_text_is_read_or_refused_with_its_line() {
    let mut rng = SmallRng::seed_from_u64(1);
    let signs = Vec::from_iter("{}[]<>:,;\"'\\#\n x7-é猫".chars());
    for _ in 0..3000 {
        let mut text = Vec::from_iter(WHOLE.chars());
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(0..text.len());
            text[at] = signs[rng.random_range(0..signs.len())];
        }
        text.truncate(rng.random_range(0..2 * text.len()));
        if let Err(problem) = read::config(&String::from_iter(text)) {
            assert!(problem.starts_with("line "), "{problem}");
        }
    }
}

#[test]
fn any_text_survives_being_escaped() {
    let mut rng = SmallRng::seed_from_u64(2);
    for _ in 0..500 {
        let ends = [0x80, 0x800, 0x2_0000];
        let codes = (0..12).map(|at| rng.random_range(0..ends[at % 3]));
        let text = String::from_iter(codes.filter_map(char::from_u32));
        let mut fields =
            Message::parse(&format!("a: '{}'", text.as_bytes().escape_ascii())).unwrap();
        assert_eq!(fields.one("a", text::Field::text), Ok(Some(text)));
    }
}
