//! The packed graph, which only TensorRT-RTX on a GPU otherwise gets.

use trt::ndarray::{ArrayView2, s};

use super::*;
use crate::encoder::batch::Sequence;

/// A tiny checkpoint of each family, and with each head.
const MODELS: [(&str, Task); 9] = [
    ("gelu", Task::Answer),
    ("gelu", Task::Embed),
    ("families/roberta-embed", Task::Embed),
    ("families/mpnet-embed", Task::Embed),
    ("families/bert-rerank", Task::Rerank),
    ("families/xlm-roberta-rerank", Task::Rerank),
    ("families/distilbert-classify", Task::Classify),
    ("families/mpnet-classify", Task::Classify),
    ("families/roberta-tag", Task::Tag),
];

fn tiny(name: &str) -> ModelOptions {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/bert").join(name);
    ModelOptions { backend: Backend::Cpu, ..ModelOptions::new(folder) }
}

#[test]
fn a_packed_sequence_gives_what_it_gives_alone() {
    // Some of these have RoBERTa's padding token among their own.
    let sequence = |length: u32| Sequence {
        ids: (0..length).map(|at| (at * 7 + length) % 50).collect(),
        types: (0..length).map(|at| u32::from(at > length / 3)).collect(),
    };
    let lengths = [5, 40, 1, 23, 17, 23, 2, 31, 9, 12, 3];
    for (name, task) in MODELS {
        let outputs = |arrangement| {
            let packs = arrangement != Arrangement::Tight;
            let (mut encoder, _) = Encoder::open_if(&tiny(name), &[task], || packs).unwrap();
            let most = (if packs { 3 } else { 1 }, 40);
            encoder.buckets = Buckets { least: (1, 1), most, arrangement };
            let sequences = lengths.map(sequence).into_iter().enumerate();
            let keep = |index, output: Result<ArrayView2<_>>| match task {
                Task::Rerank | Task::Classify => {
                    (index, output.unwrap().slice(s![..1, ..]).to_owned())
                }
                _ => (index, output.unwrap().to_owned()),
            };
            let mut found = encoder.run(sequences, lengths.len(), keep).unwrap();
            found.sort_by_key(|(index, _)| *index);
            found
        };
        let packed = outputs(Arrangement::Packed(4));
        assert_eq!(packed.len(), lengths.len());
        for ((_, packed), (_, alone)) in packed.into_iter().zip(outputs(Arrangement::Tight)) {
            assert_eq!(packed.dim(), alone.dim(), "{name}");
            assert!((packed - alone).iter().all(|difference| difference.abs() < 1e-4), "{name}");
        }
    }
}

#[test]
#[ignore = "needs TensorRT-RTX"]
fn every_packed_graph_builds_in_fp16() {
    for (name, task) in MODELS {
        let origin = Origin::find(&tiny(name), Some(task)).unwrap();
        let onnx = Checkpoint::read(&origin).unwrap().to_onnx(Some(task), Inputs::Packed).unwrap();
        let fixed = fixed_shapes(true, 16, 64);
        with_profiles(Builder::portable().fp16(true), &onnx, (16, 64), &fixed)
            .build(&onnx)
            .expect(name);
    }
}
