//! The bridge to the shim's plugin objects.

// cxx drops the `# Safety` section below from the function that it generates for clippy to see.
#![allow(clippy::missing_safety_doc)]

use super::{LayerBox, OperatorBox};
pub use bridge::*;

#[cxx::bridge(namespace = "trt")]
mod bridge {
    /// How TensorRT finds an operator. No text may have a zero byte in it.
    #[derive(Debug, Clone, PartialEq)]
    struct PluginName {
        /// The type of its nodes.
        name: String,
        /// Its version.
        version: String,
        /// Its namespace.
        space: String,
        /// The attributes that the ONNX parser is to pass on.
        attributes: Vec<String>,
    }

    /// The type of a field's values. The bytes of an `Other` field are left out.
    #[derive(Debug)]
    #[allow(missing_docs)]
    enum FieldKind {
        Other,
        F32,
        I32,
        I64,
        Text,
    }

    /// An attribute of a node.
    #[derive(Debug)]
    struct Field<'a> {
        /// Its name.
        name: String,
        /// The type of its values.
        kind: FieldKind,
        /// Its values, which need not be aligned. Text may end in a zero byte.
        bytes: &'a [u8],
    }

    /// A number for each axis of a tensor.
    #[derive(Debug, Clone, PartialEq)]
    struct Extents {
        /// The numbers.
        values: Vec<i64>,
    }

    /// What a [`Step`] does. All but the first two combine two earlier steps, given by index.
    #[derive(Debug)]
    #[allow(missing_docs)]
    enum Operation {
        /// It is the extent of the input `first` along the axis `second`.
        Input,
        /// It is the number `first`.
        Constant,
        Sum,
        Difference,
        Product,
        FloorDiv,
        CeilDiv,
        Min,
        Max,
    }

    /// One step in the calculation of extents.
    #[derive(Debug, Clone, Copy, PartialEq)]
    #[allow(missing_docs)]
    struct Step {
        operation: Operation,
        first: i64,
        second: i64,
    }

    /// The shapes of a layer's outputs, in terms of its inputs'.
    #[derive(Debug, Clone, PartialEq)]
    struct Shapes {
        /// The calculation.
        steps: Vec<Step>,
        /// For each output, the index of the step that gives each extent.
        outputs: Vec<Extents>,
    }

    /// A dense, row-major tensor of one run.
    #[derive(Debug, Clone, PartialEq)]
    struct Operand {
        /// The type of its elements.
        data_type: DataType,
        /// Its shape.
        shape: Vec<i64>,
        /// Its device address.
        address: u64,
    }

    extern "Rust" {
        type OperatorBox;
        fn create(self: &OperatorBox, layer: &str, fields: &[Field]) -> Result<Box<LayerBox>>;
        fn restore(self: &OperatorBox, layer: &str, saved: &[u8]) -> Result<Box<LayerBox>>;

        type LayerBox;
        fn input_count(self: &LayerBox) -> i32;
        fn output_count(self: &LayerBox) -> i32;
        fn saved(self: &LayerBox) -> &[u8];
        fn output_types(
            self: &LayerBox,
            inputs: &[DataType],
            is_loose: bool,
            outputs: &mut [DataType],
        ) -> Result<()>;
        fn accepts(self: &LayerBox, types: &[DataType]) -> bool;
        fn output_shapes(self: &LayerBox, inputs: &[Extents]) -> Result<Shapes>;
        fn workspace(self: &LayerBox, inputs: &[Extents]) -> Result<usize>;
        unsafe fn run(
            self: &LayerBox,
            tensors: &[Operand],
            workspace: u64,
            stream: usize,
        ) -> Result<()>;
        fn fail(self: &LayerBox, why: &[u8]);
    }

    unsafe extern "C++" {
        include!("trt-sys/shim/plugin.h");
        include!("trt-sys/src/ffi.rs.h");

        /// A loaded TensorRT.
        type Api = crate::ffi::Api;
        /// The type of a tensor's elements.
        type DataType = crate::ffi::DataType;

        /// Adds an operator to the plugin registry. False if the registry refuses it.
        ///
        /// # Safety
        /// `get_registry` is the address of this library's `getPluginRegistry`.
        unsafe fn register_plugin(
            api: &'static Api,
            get_registry: usize,
            name: &PluginName,
            maker: Box<OperatorBox>,
        ) -> Result<bool>;
    }
}
