//! A model's inputs and outputs as clients see them, and the checks of a request against those.

use super::{
    Config, Signature, Tensor, TensorInfo,
    config::{FILE, TensorConfig, with_batch_axis},
    tensor::{elements, signed},
    values::Values,
};
use crate::Refusal;

/// The most axes in a request's shape. TensorRT allows 8.
const MOST_AXES: usize = 64;

/// An input as a request states it. Nothing in it has been checked.
pub(super) struct Given {
    pub name: String,
    pub datatype: String,
    pub shape: Vec<i64>,
    pub values: Values,
}

pub(super) struct Interface {
    pub max_batch_size: usize,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// One input or output.
pub(super) struct Port {
    /// What clients see, with the batch axis.
    pub info: TensorInfo,
    /// The shape that the model sees, if the configuration reshapes it.
    pub reshape: Option<Vec<Option<usize>>>,
    /// Its place in the model's signature.
    pub index: usize,
}

impl Interface {
    /// Holds a configuration against its model. If it lists outputs, clients see only those.
    pub fn new(signature: &Signature, config: &Config) -> Result<Self, String> {
        let max_batch_size = config.max_batch_size;
        let ports = |kind, tensors: &[TensorInfo], listed: &[TensorConfig]| {
            if let Some(other) = listed.iter().find(|it| tensors.iter().all(|t| t.name != it.name))
            {
                let (name, known) = (&other.name, list(tensors));
                return Err(format!("{FILE} has the {kind} {name:?}, but the model has {known}"));
            }
            let has_all = kind == "input" || listed.is_empty();
            let pairs = tensors.iter().enumerate().map(|(index, tensor)| {
                (index, tensor, listed.iter().find(|it| it.name == tensor.name))
            });
            pairs
                .filter(|(.., listed)| has_all || listed.is_some())
                .map(|(index, tensor, listed)| Port::new(index, tensor, listed, max_batch_size))
                .collect()
        };
        let with_help = |problem| format!("{problem}\nhelp: make {FILE} agree with the model");
        let inputs = ports("input", &signature.inputs, &config.inputs).map_err(with_help)?;
        let outputs = ports("output", &signature.outputs, &config.outputs).map_err(with_help)?;
        Ok(Self { max_batch_size, inputs, outputs })
    }

    /// A request's inputs as the model takes them, and its number of rows.
    pub fn check_inputs(&self, mut given: Vec<Given>) -> Result<(Vec<Tensor>, usize), Refusal> {
        find_each("input", &self.inputs, given.iter().map(|input| &*input.name))?;
        let (mut tensors, mut rows) = (Vec::new(), None);
        for port in &self.inputs {
            let Some(at) = given.iter().position(|input| input.name == port.info.name) else {
                return Err(Refusal::invalid(format_args!("the input {} is missing", port.info)));
            };
            let refuse =
                |problem| Refusal::invalid(format_args!("input {:?} {problem}", port.info.name));
            let tensor = port.take(given.swap_remove(at)).map_err(refuse)?;
            if self.max_batch_size > 0 {
                let (own, most) = (tensor.shape[0], self.max_batch_size);
                let first = *rows.get_or_insert(own);
                if !(1..=most).contains(&own) {
                    return Err(refuse(format!(
                        "has {own} rows, but a batch has from 1 to {most}"
                    )));
                } else if own != first {
                    return Err(refuse(format!("has {own} rows, but the first input has {first}")));
                }
            }
            tensors.push(tensor);
        }
        Ok((tensors, rows.unwrap_or(1)))
    }

    /// The outputs with these names, or all of them if there is none.
    pub fn check_outputs(&self, names: &[String]) -> Result<Vec<&Port>, Refusal> {
        match names {
            [] => Ok(self.outputs.iter().collect()),
            _ => find_each("output", &self.outputs, names.iter().map(String::as_str)),
        }
    }
}

impl Port {
    fn new(
        index: usize,
        model: &TensorInfo,
        listed: Option<&TensorConfig>,
        max_batch_size: usize,
    ) -> Result<Self, String> {
        let mut port = Self { info: model.clone(), reshape: None, index };
        let shape = &mut port.info.shape;
        if max_batch_size > 0 {
            // The backend has checked that the model takes such batches.
            shape.iter_mut().take(1).for_each(|rows| *rows = None);
        }
        if let Some(other) = listed.and_then(|it| it.data_type).filter(|it| *it != model.data_type)
        {
            return Err(format!("{FILE} gives TYPE_{other} to the model's {model}"));
        }
        if let Some((listed, inner)) =
            listed.and_then(|it| Some((it, it.inner_shape(max_batch_size)?)))
        {
            // A model that declares no shape looks like one that has a scalar.
            if shape.is_empty() {
                shape.clone_from(&inner);
            }
            let agrees =
                |(a, b): (&Option<usize>, &Option<usize>)| a.zip(*b).is_none_or(|(a, b)| a == b);
            if shape.len() != inner.len() || !shape.iter().zip(&inner).all(agrees) {
                let note = if max_batch_size > 0 { ", with the batch axis," } else { "" };
                return Err(format!(
                    "{FILE} gives the shape {:?}{note} to the model's {model}",
                    signed(&inner)
                ));
            }
            if listed.reshape.is_some() {
                *shape = with_batch_axis(&listed.dims, max_batch_size);
                port.reshape = Some(inner);
            } else {
                shape.iter_mut().zip(inner).for_each(|(own, listed)| *own = own.or(listed));
            }
        }
        if max_batch_size > 0 && shape.is_empty() {
            return Err(format!(
                "{FILE} has a max_batch_size, but the model's {model} has no batch axis"
            ));
        }
        Ok(port)
    }

    /// Checks an input. The error goes on from its name.
    fn take(&self, given: Given) -> Result<Tensor, String> {
        let TensorInfo { data_type, shape: expected, .. } = &self.info;
        if given.datatype != data_type.name() {
            return Err(format!(
                "has the type {:?}, but the model takes {data_type}",
                given.datatype
            ));
        }
        if given.shape.len() > MOST_AXES {
            let axes = given.shape.len();
            return Err(format!("has {axes} axes, but the model takes {:?}", signed(expected)));
        }
        if given.shape.iter().any(|&extent| extent < 0) {
            return Err(format!("has the shape {:?}; give each axis its real length", given.shape));
        }
        let shape: Option<Vec<usize>> = given.shape.iter().map(|&it| it.try_into().ok()).collect();
        let shape = shape.filter(|shape| fits(shape, expected)).ok_or_else(|| {
            format!("has the shape {:?}, but the model takes {:?}", given.shape, signed(expected))
        })?;
        // An empty tensor's other axes must be countable too, since the model's results follow them.
        let extents = Vec::from_iter(shape.iter().map(|&extent| extent.max(1)));
        if elements(&extents).is_none_or(|count| count > i32::MAX as usize) {
            return Err(format!("has the shape {shape:?}, which is too large for a tensor"));
        }
        let bytes = given.values.into_bytes(*data_type, shape.iter().product())?;
        let reshaped = self.reshape.as_ref().map(|inner| reshaped(&shape, expected, inner));
        Ok(Tensor { shape: reshaped.unwrap_or(shape), bytes })
    }

    /// One of the model's outputs, as clients see it.
    pub fn give(&self, outputs: &[Tensor]) -> Result<Tensor, Refusal> {
        let Tensor { shape, bytes } = outputs[self.index].clone();
        match &self.reshape {
            None => Ok(Tensor { shape, bytes }),
            Some(inner) if fits(&shape, inner) => {
                Ok(Tensor { shape: reshaped(&shape, inner, &self.info.shape), bytes })
            }
            Some(inner) => Err(Refusal::internal(format_args!(
                "output {:?} has the shape {shape:?}, but its `reshape` in {FILE} expects {:?}",
                self.info.name,
                signed(inner)
            ))),
        }
    }
}

/// The port for each name, none of which may be there twice. `kind` is "input" or "output".
fn find_each<'a, 'b>(
    kind: &str,
    ports: &'a [Port],
    names: impl Iterator<Item = &'b str>,
) -> Result<Vec<&'a Port>, Refusal> {
    let mut found = Vec::<&Port>::new();
    for name in names {
        let Some(port) = ports.iter().find(|port| port.info.name == name) else {
            let known = list(ports.iter().map(|port| &port.info));
            return Err(Refusal::invalid(format_args!(
                "there is no {kind} {name:?}; the model has {known}"
            )));
        };
        if found.iter().any(|other| other.index == port.index) {
            return Err(Refusal::invalid(format_args!("{kind} {name:?} is named twice")));
        }
        found.push(port);
    }
    Ok(found)
}

fn list<'a>(tensors: impl IntoIterator<Item = &'a TensorInfo>) -> String {
    Vec::from_iter(tensors.into_iter().map(TensorInfo::to_string)).join(", ")
}

fn fits(shape: &[usize], pattern: &[Option<usize>]) -> bool {
    shape.len() == pattern.len()
        && shape.iter().zip(pattern).all(|(extent, fixed)| fixed.is_none_or(|it| it == *extent))
}

/// Carries the open axes of a shape that fits `from` over to `to`, which has as many.
fn reshaped(shape: &[usize], from: &[Option<usize>], to: &[Option<usize>]) -> Vec<usize> {
    let mut open = shape.iter().zip(from).filter(|(_, fixed)| fixed.is_none()).map(|(it, _)| *it);
    to.iter().filter_map(|fixed| fixed.or_else(|| open.next())).collect()
}
