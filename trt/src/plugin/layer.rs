//! A [`Plugin`] as the layer that TensorRT calls, with the checks that its trait promises.

use std::{collections::BTreeMap, marker::PhantomData, ptr, sync::OnceLock};

use serde::{Deserialize, Serialize};
use trt_sys::{
    ffi,
    plugin::{self as sys, Extents, Field, Made, Shapes},
};

use super::{
    Attributes, Call, Extent, Operand, Plugin, PluginResult, Types, attributes::Value,
    extent::Calculation, failure::Culprit,
};
use crate::{DataType, Device};

/// The types that a plugin may have. The narrower ones mean nothing without scales, which it is not told.
const TYPES: [(DataType, ffi::DataType); 7] = [
    (DataType::F32, ffi::DataType::F32),
    (DataType::F16, ffi::DataType::F16),
    (DataType::Bf16, ffi::DataType::Bf16),
    (DataType::I32, ffi::DataType::I32),
    (DataType::I64, ffi::DataType::I64),
    (DataType::U8, ffi::DataType::U8),
    (DataType::Bool, ffi::DataType::Bool),
];

/// What a plan keeps of a layer is this as one line of JSON, and then the plugin's own bytes.
#[derive(Serialize, Deserialize)]
struct Record {
    revision: u32,
    /// The numbers of inputs and outputs.
    counts: (u16, u16),
    attributes: BTreeMap<String, Value>,
}

pub(super) struct Maker<P>(pub PhantomData<fn() -> P>);

// SAFETY: a restored layer must have no more tensors than when it was saved. It has the counts in its
// record, or else no inputs and the one output that every layer has.
unsafe impl<P: Plugin> sys::Operator for Maker<P> {
    fn create(&self, layer: &str, fields: &[Field]) -> Option<Made> {
        let culprit = || Culprit { plugin: P::NAME, layer: layer.into() };
        let attributes = Attributes::read(P::ATTRIBUTES, fields);
        let layer = culprit()
            .attempt("reading its node", || Layer::new(culprit(), P::new(&attributes)?))?;
        let own = culprit().attempt("saving itself", || match layer.plugin.save()? {
            own if own.len() > 1 << 30 => Err("it has more than 1 GiB to save".into()),
            own => Ok(own),
        })?;
        let counts = layer.counts;
        let record = Record { revision: P::REVISION, counts, attributes: attributes.values };
        let record = serde_json::to_vec(&record).expect("it has only text keys");
        Some(made(layer, counts, [&record[..], b"\n", &own].concat()))
    }

    fn restore(&self, layer: &str, saved: &[u8]) -> Option<Made> {
        let culprit = || Culprit { plugin: P::NAME, layer: layer.into() };
        let mut counts = (0, 1);
        let layer = culprit().attempt("being loaded from the plan", || {
            let mut parts = saved.splitn(2, |&byte| byte == b'\n');
            let record: Record = serde_json::from_slice(parts.next().unwrap_or_default())
                .map_err(|_| "the plan was built with another plugin of this name")?;
            counts = record.counts;
            if record.revision != P::REVISION {
                let (built, now) = (record.revision, P::REVISION);
                return Err(format!("the plan has its revision {built}, and this is {now}").into());
            }
            let attributes = Attributes { declared: P::ATTRIBUTES, values: record.attributes };
            let plugin = P::restore(&attributes, parts.next().unwrap_or_default())?;
            let layer = Layer::new(culprit(), plugin)?;
            if layer.counts != counts {
                return Err(
                    "it had other numbers of inputs and outputs when the plan was built".into()
                );
            }
            Ok(layer)
        });
        // TensorRT 8 does not document that it survives a null plugin here, so a failure gives it one
        // that cannot run. The engine is then dropped.
        Some(match layer.filter(|layer| layer.loaded().is_some()) {
            Some(layer) => made(layer, counts, saved.into()),
            None => made(Broken, counts, saved.into()),
        })
    }
}

fn made(layer: impl sys::Layer + 'static, (inputs, outputs): (u16, u16), saved: Vec<u8>) -> Made {
    Made { layer: Box::new(layer), inputs, outputs, saved }
}

struct Layer<P: Plugin> {
    culprit: Culprit,
    plugin: P,
    types: Vec<Types>,
    counts: (u16, u16),
    loaded: OnceLock<(Device, P::Loaded)>,
}

impl<P: Plugin> Layer<P> {
    fn new(culprit: Culprit, plugin: P) -> PluginResult<Self> {
        let types = plugin.types();
        let count = |types: &Types| (types.inputs.len(), types.outputs.len());
        let (inputs, outputs) = types.first().map_or((0, 0), count);
        if inputs == 0 || outputs == 0 || types.iter().any(|it| count(it) != (inputs, outputs)) {
            let rule = "each of its `types` must have the same numbers of inputs and outputs, and \
                        at least one of each";
            return Err(rule.into());
        }
        let is_known = |it: &&DataType| TYPES.iter().any(|(known, _)| known == *it);
        if let Some(other) = types.iter().flat_map(Types::all).find(|it| !is_known(it)) {
            return Err(format!("a Rust plugin cannot have tensors of {other}").into());
        }
        let counts = (inputs.try_into()?, outputs.try_into()?);
        Ok(Self { culprit, plugin, types, counts, loaded: OnceLock::new() })
    }

    /// The plugin's state on the GPU that is current. A layer never moves to another.
    fn loaded(&self) -> Option<&(Device, P::Loaded)> {
        self.loaded.get().or_else(|| {
            let loaded = self.culprit.attempt("loading its kernels", || {
                let device = Device::current()?;
                let loaded = self.plugin.load(&device)?;
                Ok((device, loaded))
            })?;
            Some(self.loaded.get_or_init(|| loaded))
        })
    }

    fn check_input_count(&self, count: usize) -> PluginResult<()> {
        match usize::from(self.counts.0) {
            wanted if wanted == count => Ok(()),
            wanted => Err(format!("its node has {count} inputs, not {wanted}").into()),
        }
    }

    fn shapes<'a>(&self, inputs: &[Vec<Extent<'a>>]) -> PluginResult<Vec<Vec<Extent<'a>>>> {
        self.check_input_count(inputs.len())?;
        let shapes = self.plugin.shapes(inputs)?;
        let is_negative = |extent: &Extent| extent.known().is_some_and(|it| it < 0);
        let wanted = usize::from(self.counts.1);
        if shapes.len() != wanted {
            Err(format!("it gave {} shapes for {wanted} outputs", shapes.len()).into())
        } else if shapes.iter().flatten().any(is_negative) {
            Err(format!("it gave {shapes:?} for {inputs:?}, and no extent can be negative").into())
        } else {
            Ok(shapes)
        }
    }

    /// Refuses tensors other than the plugin expects, as a plan from before a change to it has.
    fn check(&self, tensors: &[sys::Operand]) -> PluginResult<Vec<Operand>> {
        let operand = |tensor: &sys::Operand| {
            let shape = tensor.shape.iter().map(|&extent| usize::try_from(extent));
            let shape = shape.collect::<Result<_, _>>().map_err(|_| "an extent is negative")?;
            let data_type = DataType::from_ffi(tensor.data_type);
            Ok(Operand { data_type, shape, address: tensor.address })
        };
        let operands = tensors.iter().map(operand).collect::<PluginResult<Vec<_>>>()?;
        let (inputs, outputs) = tensors.split_at(self.counts.0.into());
        let calculation = Calculation::default();
        let shapes = self.shapes(&calculation.inputs(inputs.iter().map(|it| &it.shape[..])))?;
        let fits = |(shape, output): (&Vec<Extent>, &sys::Operand)| {
            shape.iter().map(|extent| extent.known()).eq(output.shape.iter().copied().map(Some))
        };
        let has_types = |types: &Types| types.all().eq(operands.iter().map(|it| &it.data_type));
        if shapes.iter().zip(outputs).all(fits) && self.types.iter().any(has_types) {
            return Ok(operands);
        }
        Err(format!(
            "the plan gives it {operands:?}, which its `types` and `shapes` do not; if they have \
             changed, raise its REVISION"
        )
        .into())
    }
}

impl Types {
    fn all(&self) -> impl Iterator<Item = &DataType> {
        self.inputs.iter().chain(&self.outputs)
    }
}

impl<P: Plugin> sys::Layer for Layer<P> {
    fn output_types(&self, inputs: &[ffi::DataType], is_loose: bool) -> Option<Vec<ffi::DataType>> {
        self.culprit.attempt("giving its outputs' types", || {
            self.check_input_count(inputs.len())?;
            let inputs = Vec::from_iter(inputs.iter().copied().map(DataType::from_ffi));
            let widen = |it: &DataType| if *it == DataType::F16 { DataType::F32 } else { *it };
            let is_near = |it: &&Types| it.inputs.iter().map(widen).eq(inputs.iter().map(widen));
            let exact = self.types.iter().find(|types| types.inputs == inputs);
            let Some(types) = exact.or(self.types.iter().find(is_near).filter(|_| is_loose)) else {
                let taken = Vec::from_iter(self.types.iter().map(|types| list(&types.inputs)));
                return Err(
                    format!("it takes {}, not {}", taken.join(" or "), list(&inputs)).into()
                );
            };
            let known = |it| TYPES.iter().find(|(known, _)| known == it).map(|(_, ffi)| *ffi);
            Ok(types.outputs.iter().filter_map(known).collect())
        })
    }

    fn accepts(&self, first: &[ffi::DataType]) -> bool {
        let first = || first.iter().copied().map(DataType::from_ffi);
        self.types.iter().any(|types| types.all().copied().take(first().len()).eq(first()))
    }

    fn output_shapes(&self, inputs: &[Extents]) -> Option<Shapes> {
        self.culprit.attempt("giving its outputs' shapes", || {
            let calculation = Calculation::default();
            let inputs = calculation.inputs(inputs.iter().map(|shape| &shape.values[..]));
            Ok(calculation.of(&self.shapes(&inputs)?))
        })
    }

    fn workspace(&self, inputs: &[Extents]) -> Option<usize> {
        self.culprit.attempt("sizing its workspace", || {
            let calculation = Calculation::default();
            let inputs = calculation.inputs(inputs.iter().map(|shape| &shape.values[..]));
            let bytes = self.plugin.workspace(&inputs);
            let size = bytes.known().and_then(|bytes| bytes.try_into().ok());
            Ok(size.ok_or_else(|| format!("it asks for {bytes:?} bytes for {inputs:?}"))?)
        })
    }

    unsafe fn run(&self, tensors: &[sys::Operand], workspace: u64, stream: usize) -> Option<()> {
        let (device, loaded) = self.loaded()?;
        self.culprit.attempt("running", || {
            let operands = self.check(tensors)?;
            let (inputs, outputs) = operands.split_at(self.counts.0.into());
            if outputs.iter().all(Operand::is_empty) {
                return Ok(());
            }
            let stream = ptr::with_exposed_provenance_mut(stream);
            self.plugin.run(loaded, &Call { device, inputs, outputs, workspace, stream })
        })
    }

    fn fail(&self, why: &str) {
        self.culprit.attempt::<()>("answering TensorRT", || Err(why.into()));
    }
}

/// Types as in "(f32, i32)".
fn list(types: &[DataType]) -> String {
    format!("({})", Vec::from_iter(types.iter().map(DataType::to_string)).join(", "))
}

/// Stands in for a layer that could not be restored, whose failure has been reported.
struct Broken;

impl sys::Layer for Broken {
    fn output_types(&self, _: &[ffi::DataType], _: bool) -> Option<Vec<ffi::DataType>> {
        None
    }

    fn accepts(&self, _: &[ffi::DataType]) -> bool {
        false
    }

    fn output_shapes(&self, _: &[Extents]) -> Option<Shapes> {
        None
    }

    fn workspace(&self, _: &[Extents]) -> Option<usize> {
        None
    }

    unsafe fn run(&self, _: &[sys::Operand], _: u64, _: usize) -> Option<()> {
        None
    }

    fn fail(&self, _: &str) {}
}
