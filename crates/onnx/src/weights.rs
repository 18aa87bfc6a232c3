//! Lists the weights that a model stores.

use crate::{
    DataType, Error, Model, Result,
    schema::{graph, model, tensor},
    tensor::Tensor,
    wire,
};

/// A tensor that a model stores, which ONNX calls an initializer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Weight {
    /// The name by which the model's nodes read it.
    pub name: String,
    /// The type of its elements.
    pub data_type: DataType,
    /// Its extents, which are empty for a scalar.
    pub shape: Vec<usize>,
    /// Its elements in row-major order, little-endian, and two to a byte for a 4-bit type.
    pub bytes: Vec<u8>,
}

impl Model {
    /// Each initializer of the main graph, in its own type and in the file's order. Those that the
    /// model keeps in other files are read.
    ///
    /// ```no_run
    /// for weight in trt_onnx::Model::read("model.onnx")?.weights()? {
    ///     println!("{}: {:?} {:?}", weight.name, weight.data_type, weight.shape);
    /// }
    /// # Ok::<(), trt_onnx::Error>(())
    /// ```
    pub fn weights(&self) -> Result<Vec<Weight>> {
        let graphs = wire::all(&self.bytes, model::GRAPH);
        let stored = graphs.flat_map(|graph| wire::all(graph, graph::INITIALIZER));
        stored.map(|raw| self.weight(Tensor(raw))).collect()
    }

    /// Decodes a stored tensor, and checks that its values fill its shape.
    pub(crate) fn weight(&self, stored: Tensor) -> Result<Weight> {
        let name = String::from_utf8_lossy(stored.name()).into_owned();
        let data_type = DataType::from_number(stored.data_type() as i32);
        let Some(bits) = bits(data_type) else {
            let what =
                format!("reading the weight {name:?}, of ONNX's type {},", stored.data_type());
            return Err(Error::unsupported(what, "export the model with weights of a usual type"));
        };
        let listed = |tag| {
            let numbers = wire::numbers(stored.0, tag);
            numbers.flat_map(|n| n.to_le_bytes().into_iter().take(bits.div_ceil(8))).collect()
        };
        let is_raw = stored.is_external() || !wire::last(stored.0, tensor::RAW).is_empty();
        let mut bytes: Vec<u8> = match data_type {
            _ if is_raw => stored.data(tensor::RAW, self.path())?.into(),
            DataType::F32 => stored.inline(tensor::FLOATS).into(),
            DataType::F64 => stored.inline(tensor::DOUBLES).into(),
            DataType::I64 => listed(tensor::INT64S),
            DataType::U32 | DataType::U64 => listed(tensor::UINT64S),
            _ => listed(tensor::INT32S),
        };
        let shape = stored.shape().unwrap_or(vec![usize::MAX]);
        let length = shape.iter().fold(bits, |all, &extent| all.saturating_mul(extent)).div_ceil(8);
        if stored.is_external() {
            // A tensor that states no length is followed by whatever else is in its file.
            bytes.truncate(length);
        }
        if bytes.len() != length {
            let held = bytes.len();
            let reason = format!("its weight {name:?}, {data_type:?} {shape:?}, has {held} bytes");
            return Err(Error::Malformed { name: self.name(), reason });
        }
        Ok(Weight { name, data_type, shape, bytes })
    }
}

/// The bits in one element.
fn bits(data_type: DataType) -> Option<usize> {
    use DataType::*;
    match data_type {
        Unknown => None,
        I4 | F4 => Some(4),
        U8 | I8 | Bool | F8 | E8m0 => Some(8),
        F16 | Bf16 => Some(16),
        F32 | I32 | U32 => Some(32),
        F64 | I64 | U64 => Some(64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{GraphBuilder, build::tensor_header, shape, sketch::*};

    #[test]
    fn every_way_to_store_values_gives_the_same_bytes() {
        let listed = |data_type, tag, numbers: [i64; 2]| {
            tensor_header("t", data_type, &[2]).numbers(tag, numbers.map(i64::cast_unsigned))
        };
        for (stored, expected) in [
            (floats("t", &[1], &[1.0]), &[0, 0, 0x80, 0x3f][..]),
            (listed(DataType::F16, tensor::INT32S, [0x3c00, 0xc000]), &[0, 0x3c, 0, 0xc0]),
            (listed(DataType::I8, tensor::INT32S, [-2, 3]), &[254, 3]),
            (listed(DataType::U32, tensor::UINT64S, [1, 256]), &[1, 0, 0, 0, 0, 1, 0, 0]),
            (listed(DataType::I64, tensor::INT64S, [-1, -1]), &[255; 16]),
            (tensor_header("t", DataType::I4, &[3]).bytes(tensor::RAW, [0x21, 3]), &[0x21, 3]),
        ] {
            let weights = sketch().field(graph::INITIALIZER, stored).model().weights().unwrap();
            assert_eq!((&*weights[0].name, &*weights[0].shape), ("w", &[2, 2][..]));
            assert_eq!(weights[1].bytes, expected);
        }
    }

    #[test]
    fn another_file_is_read_and_must_be_long_enough() {
        let folder = tempfile::tempdir().unwrap();
        let mut graph = GraphBuilder::new("test");
        graph.external_initializer("y", DataType::U8, &[4], "y.bin");
        let bytes = graph.output("y", DataType::U8, shape![4]).to_bytes();
        let model = Model::new(bytes, Some(folder.path().join("model.onnx"))).unwrap();
        assert!(matches!(model.weights(), Err(Error::Weights { .. })));
        std::fs::write(folder.path().join("y.bin"), b"abcdef").unwrap();
        assert_eq!(model.weights().unwrap()[0].bytes, b"abcd");
        std::fs::write(folder.path().join("y.bin"), b"abc").unwrap();
        assert!(model.weights().unwrap_err().to_string().contains("U8 [4], has 3 bytes"));
    }
}
