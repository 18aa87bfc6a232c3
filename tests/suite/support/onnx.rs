//! Small ONNX models, in a shorthand over [`GraphBuilder`] that passes the model by value.

pub use trt_onnx::DataType::{
    self, Bf16 as BF16, Bool as BOOL, F4, F8, F16, F32, I4, I8, I32, I64, U8,
};
use trt_onnx::{Dim, GraphBuilder, Node};

#[derive(Clone)]
pub struct Model(GraphBuilder);

impl Default for Model {
    fn default() -> Self {
        Self(GraphBuilder::new("test"))
    }
}

impl Model {
    /// A negative extent is dynamic, and equal ones have the same name.
    pub fn input(mut self, name: &str, data_type: DataType, shape: &[i64]) -> Self {
        self.0.input(name, data_type, &axes(shape));
        self
    }

    pub fn output(mut self, name: &str, data_type: DataType, shape: &[i64]) -> Self {
        self.0.output(name, data_type, &axes(shape));
        self
    }

    /// A node that is named `make_OUTPUT`.
    pub fn node(self, operator: &str, inputs: &[&str], output: &str) -> Self {
        self.node_with(operator, inputs, output, &[])
    }

    /// A node with integer attributes.
    pub fn node_with(
        mut self,
        operator: &str,
        inputs: &[&str],
        output: &str,
        attributes: &[(&str, i64)],
    ) -> Self {
        let node = Node::new(operator, inputs, &[output]).name(format!("make_{output}"));
        self.0.node(attributes.iter().fold(node, |node, &(name, int)| node.attribute(name, int)));
        self
    }

    /// A convolution of 1 x 1, which has no name.
    pub fn pointwise(mut self, input: &str, weights: &str, output: &str) -> Self {
        let node = Node::new("Conv", &[input, weights], &[output]).name("");
        self.0.node(node.attribute("kernel_shape", [1, 1]));
        self
    }

    pub fn cast(self, input: &str, to: DataType, output: &str) -> Self {
        self.node_with("Cast", &[input], output, &[("to", to as i64)])
    }

    pub fn constant<T: trt::bytemuck::Pod>(
        mut self,
        name: &str,
        data_type: DataType,
        shape: &[u64],
        values: &[T],
    ) -> Self {
        let shape = Vec::from_iter(shape.iter().map(|&extent| extent as usize));
        self.0.initializer_bytes(name, data_type, &shape, trt::bytemuck::cast_slice(values));
        self
    }

    /// A vector of `len` floats that is kept in `file`.
    pub fn external_weights(mut self, name: &str, len: usize, file: &str) -> Self {
        self.0.external_initializer(name, F32, &[len], file);
        self
    }

    pub fn metadata(mut self, key: &str, value: &str) -> Self {
        self.0.metadata(key, value);
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        self.0.to_bytes()
    }

    pub fn onnx(self) -> trt::Onnx {
        trt::Onnx::from_bytes(self.bytes()).unwrap()
    }
}

fn axes(shape: &[i64]) -> Vec<Dim> {
    let axis = |&extent: &i64| match usize::try_from(extent) {
        Ok(extent) => Dim::Fixed(extent),
        Err(_) => Dim::Named(format!("n{}", -extent)),
    };
    shape.iter().map(axis).collect()
}

/// y = 2x, for rows of three.
pub fn doubling(rows: i64) -> Model {
    let model = Model::default().input("x", F32, &[rows, 3]);
    model.node("Add", &["x", "x"], "y").output("y", F32, &[rows, 3])
}

/// y = factor * x, for rows of three. The double of TensorRT finds the factor by its name.
pub fn scaling(rows: i64, factor: f32) -> Model {
    let model =
        Model::default().input("x", F32, &[rows, 3]).constant("factor", F32, &[1, 1], &[factor]);
    model.node("Mul", &["x", "factor"], "y").output("y", F32, &[rows, 3])
}

/// Two layers with these many inputs and outputs, and seeded weights: y = relu(x w0) w1.
pub fn perceptron(rows: i64, width: usize, seed: u64) -> Model {
    use rand::{Rng, SeedableRng};
    let mut rng = rand::rngs::SmallRng::seed_from_u64(seed);
    let limit = (3.0 / width as f32).sqrt();
    let mut model = Model::default().input("x", F32, &[rows, width as i64]);
    for name in ["w0", "w1"] {
        let values = Vec::from_iter((0..width * width).map(|_| rng.random_range(-limit..limit)));
        model = model.constant(name, F32, &[width as u64; 2], &values);
    }
    let model = model.node("MatMul", &["x", "w0"], "a").node("Relu", &["a"], "b");
    model.node("MatMul", &["b", "w1"], "y").output("y", F32, &[rows, width as i64])
}
