//! Replacing the weights of a loaded engine.

mod origin;
mod weights;

use std::{collections::BTreeSet, os::unix::ffi::OsStrExt, pin::Pin};

pub(crate) use origin::Origin;
use trt_sys::{
    Exception,
    ffi::{self, Feature},
};
pub use weights::Weights;

use crate::{
    Device, Error, Input, Onnx, Plan, Result, onnx,
    tensor::{HostTensor, Shape},
    tensorrt::{self, Native, call, log},
};

const DOING: &str = "refitting the engine";
const SAME_SIZE: &str = "give as many values as it was built with, in the type that it computes in";

/// Operators whose constant inputs the parser may copy into a layer's settings. A refit does not
/// reach that copy, even if another node makes the same weights refittable.
const TAKE_SETTINGS: &[&str] =
    &["Clip", "Pad", "Resize", "Upsample", "NonMaxSuppression", "Range", "OneHot", "TopK"];

fn refused(problem: impl Into<String>, help: impl Into<String>) -> Error {
    Error::Refit { problem: problem.into(), help: help.into() }
}

/// TensorRT's refitter for one engine, with the weights that it has been given so far.
pub(crate) struct Refit<'a> {
    // It is dropped first, because it points to the engine and to all of the values.
    native: Native<ffi::Refitter>,
    device: &'a Device,
    _engine: &'a ffi::Engine,
    /// The weights that TensorRT can replace.
    pub names: BTreeSet<String>,
    rewritten: Option<Onnx>,
    copies: Vec<HostTensor>,
}

impl<'a> Refit<'a> {
    /// `None` if the engine is not refittable.
    pub(crate) fn start(device: &'a Device, engine: &'a ffi::Engine) -> Result<Option<Self>> {
        // TensorRT-RTX does not call an engine refittable if it takes only its own weights back.
        if !call(device, DOING, || Ok(engine.is_refittable()? || engine.lacks_weights()?))? {
            return Ok(None);
        }
        let entry = tensorrt::library()?.refitter();
        // SAFETY: the entry point is that of the one library in use, and `Self` borrows the engine.
        let native = call(device, DOING, || unsafe { ffi::create_refitter(engine, entry) })?;
        let native = Native::new(device, native);
        let names = call(device, DOING, || native.get().all())?.into_iter().collect();
        Ok(Some(Self {
            native,
            device,
            _engine: engine,
            names,
            rewritten: None,
            copies: Vec::new(),
        }))
    }

    /// Checks `weights` and hands them to TensorRT, without changing the engine yet. A stripped
    /// engine needs all of its weights.
    pub(crate) fn prepare(
        device: &'a Device,
        engine: &'a ffi::Engine,
        plan: &Plan,
        weights: &'a Weights,
        is_stripped: bool,
    ) -> Result<Self> {
        let mut refit = Self::start(device, engine)?.ok_or_else(|| {
            refused("its plan was not built for that", "build it with `Builder::refittable`")
        })?;
        let origin = plan.record().and_then(|record| record.refit.as_ref());
        if origin.is_some_and(|origin| origin.is_identical) && !weights.named.is_empty() {
            let help = "give its model with `Weights::from_onnx`, or build it as refittable too";
            return Err(refused("its plan takes only the weights that it was built with", help));
        }
        if let Some(model) = &weights.model {
            refit.set_model(model, origin)?;
        }
        for (name, values) in &weights.named {
            let count = origin.and_then(|origin| origin.counts.get(name));
            if refit.names.contains(name) && count.is_some_and(|&it| it != count_of(values)) {
                return Err(misfit(name, values));
            }
            // SAFETY: `weights` is borrowed for as long as `refit` lives.
            unsafe { refit.set(name, values) }?;
        }
        let mut missing = call(device, DOING, || refit.native.get().missing())?;
        if is_stripped && weights.model.is_none() {
            missing =
                refit.names.iter().filter(|it| !weights.named.contains_key(*it)).cloned().collect();
        }
        if missing.is_empty() {
            return Ok(refit);
        }
        let problem = format!("it needs new values for {} too", a_few(missing.iter()));
        Err(refused(problem, "give those as well, even if they have not changed"))
    }

    /// Puts the weights into the engine. After an error it may have only some of them.
    ///
    /// # Safety
    /// No work of the engine is in flight.
    pub(crate) unsafe fn apply(mut self) -> Result<()> {
        // SAFETY: the caller guarantees that the engine is idle.
        self.heeding(|refitter| unsafe { refitter.apply() }).map_err(|error| {
            // TensorRT 8 counts the values only now, and does not say whose they are.
            match error.to_string().contains("count() == original.count()") {
                true => refused("some new weights have another size than its own", SAME_SIZE),
                false => error,
            }
        })
    }

    /// Calls the refitter, and fails if it only warns that it has left some weights as they were.
    fn heeding<T>(
        &mut self,
        function: impl FnOnce(Pin<&mut ffi::Refitter>) -> Result<T, Exception>,
    ) -> Result<T> {
        let (result, log) =
            log::capture(|| call(self.device, DOING, || function(self.native.get_mut())));
        match log.find(&["skipping refitting", "cannot be refitted"]) {
            Some(line) if result.is_ok() => Err(Error::unsupported(
                format!("a refit of which TensorRT says {line:?}"),
                "build a plan with the new weights",
            )),
            _ => result,
        }
    }

    fn set_model(&mut self, model: &'a Onnx, origin: Option<&Origin>) -> Result<()> {
        let library = tensorrt::library()?;
        let release = library.interface();
        let has_reader = library.api().supports(Feature::ModelRefitter);
        // The parsers before 8.5 transpose some weights and keep their names.
        if !has_reader && (origin.is_none() || release.minor < 5) {
            let (since, which) =
                if origin.is_none() { ((10, 0), " with no record") } else { ((8, 5), "") };
            let what = format!("refitting a plan{which} from an ONNX model on {release}");
            return Err(Error::needs(&what, since, "give the weights by name"));
        }
        let mut weights = Vec::new();
        if let Some(origin) = origin {
            self.rewritten = origin.rewrite.apply(model)?;
            let parsed = self.rewritten.as_ref().unwrap_or(model);
            weights = parsed.graph().weights().map_err(onnx::error)?;
            let read_by = |operators| parsed.graph().read_by(operators).map_err(onnx::error);
            // The parser merges a batch normalisation's weights, and TensorRT's reader does so
            // again. Beside Q/DQ nodes they may be folded further, and are then passed over.
            let merged = read_by(&["BatchNormalization"])?;
            let merges = has_reader && !parsed.is_quantized();
            let settings = read_by(TAKE_SETTINGS)?;
            origin.check(parsed, &weights, |name| {
                let is_in = |names: &[String]| names.iter().any(|it| it == name);
                !is_in(&settings) && (self.names.contains(name) || merges && is_in(&merged))
            })?;
        }
        if has_reader {
            let entry = library.model_refitter()?;
            let parsed = self.rewritten.as_ref().unwrap_or(model);
            let path = parsed.path().map_or(&[][..], |path| path.as_os_str().as_bytes());
            // SAFETY: the entry point is that of the one library in use. `self` owns or borrows the
            // model, whose bytes are on the heap, until after the refitter is dropped.
            return call(self.device, DOING, || unsafe {
                self.native.get_mut().read_model(entry, parsed.as_bytes(), path)
            });
        }
        weights.retain(|weight| self.names.contains(&weight.name));
        for weight in weights {
            let values =
                Input::bytes(onnx::data_type(weight.data_type), &weight.shape, &weight.bytes)?;
            // TensorRT 8 has no i64, and its parser narrows such weights.
            let copy = match values.data_type() {
                crate::DataType::I64 => HostTensor::copy_of(
                    &weight.name,
                    &(&values.converted::<i32>(&weight.name)?).into(),
                ),
                _ => HostTensor::copy_of(&weight.name, &values),
            }?;
            // SAFETY: the values are on the heap, and `self.copies` keeps them from the next line on.
            let outcome = unsafe { self.set(&weight.name, &copy) };
            self.copies.push(copy);
            outcome?;
        }
        Ok(())
    }

    /// # Safety
    /// The elements of `values` outlive the refitter.
    unsafe fn set(&mut self, name: &str, values: &HostTensor) -> Result<()> {
        if !self.names.contains(name) {
            let help = format!("those that it has are {}", a_few(self.names.iter()));
            return Err(refused(format!("it has no weights named {name:?} to replace"), help));
        }
        let (data_type, count) = (values.data_type, count_of(values));
        // SAFETY: a `HostTensor` holds that many aligned elements of its type, and the caller
        // guarantees that they outlive the refitter.
        let is_taken = self.heeding(|refitter| unsafe {
            refitter.set(name, data_type.to_ffi(), values.bytes(), count as i64)
        })?;
        if !is_taken {
            self.device.probe()?;
        }
        is_taken.then_some(()).ok_or_else(|| misfit(name, values))
    }
}

fn count_of(values: &HostTensor) -> usize {
    values.shape.iter().product()
}

fn misfit(name: &str, values: &HostTensor) -> Error {
    let given = format!("{} {}", values.data_type, Shape(&values.shape));
    refused(format!("its weights {name:?} cannot be {given}"), SAME_SIZE)
}

fn a_few<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(8);
    let shown = Vec::from_iter(names.take(8));
    if more == 0 { format!("{shown:?}") } else { format!("{shown:?} and {more} more") }
}
