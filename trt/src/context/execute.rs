//! One inference, from checked arguments to finished results.

use std::time::Instant;

use super::{Context, Timing, raw::wrong_shape, slot::Slot};
use crate::{
    Engine, Error, Input, Result,
    cuda::{Queue, lease::Access},
    engine::Layout,
    tensor::Placed,
};

impl Context {
    /// Runs the engine on checked arguments, and waits for it.
    ///
    /// `targets` has, for each output, the caller's memory or `None`. With `download`, the outputs
    /// that stay in the context's memory are also copied to the host.
    pub(super) fn execute(
        &mut self,
        inputs: &[Input],
        targets: &[Option<Placed>],
        download: bool,
    ) -> Result<()> {
        let engine = self.engine().clone();
        // Preparing may drop graphs, which a caller's stream could be running.
        self.graphs.current().raw.scratch().settle()?;
        self.prepare(&engine, inputs, targets)?;
        self.launch(&engine, inputs, targets, download)?;
        self.advance_state();

        for (index, output) in engine.tensors().iter().enumerate().skip(inputs.len()) {
            let slot = &mut self.slots[index];
            let on_host = !engine.placement(index).on_device;
            if on_host {
                // SAFETY: the address must have room for the tensor's values, and `place_outputs`
                // has just sized the slot's host memory for them.
                unsafe { self.graphs.current().raw.read_shape_values(index, slot.host_address()) }?;
            }
            if download && slot.holds_result || on_host {
                output.data_type.normalize(&mut slot.host[..slot.len]);
            }
        }
        Ok(())
    }

    /// Chooses the graph cache's entry for these arguments, and finds every tensor's address.
    pub(super) fn prepare(
        &mut self,
        engine: &Engine,
        inputs: &[Input],
        targets: &[Option<Placed>],
    ) -> Result<()> {
        self.stage_inputs(engine, inputs)?;
        for target in targets {
            self.key.extend(target.as_ref().map_or(Ok([0; 2]), Placed::identity)?);
        }
        // A carried output swaps its memory with its input after each run.
        self.key.extend(self.carries.iter().map(|carry| self.slots[carry.output].device.address()));

        let Self { graphs, slots, key, stream, .. } = self;
        graphs.choose(key, stream, |raw| {
            for index in (0..inputs.len()).filter(|&index| engine.placement(index).is_shape) {
                // SAFETY: a shape tensor's size is fixed, so its slot never moves once it is filled.
                // Its values are in the key, so they are these whenever this entry is chosen.
                unsafe { raw.set_shape_values(index, slots[index].host_address()) }?;
            }
            raw.set_shapes(inputs.iter().map(Input::shape))
        })?;
        self.place_outputs(engine, targets)
    }

    /// Copies host inputs to pinned memory, and puts the inputs' part in the addresses and the key.
    fn stage_inputs(&mut self, engine: &Engine, inputs: &[Input]) -> Result<()> {
        self.addresses.clear();
        self.key.clear();
        for (index, (input, slot)) in inputs.iter().zip(&mut self.slots).enumerate() {
            let tensor = &engine.tensors()[index];
            let placement = engine.placement(index);
            slot.set_shape(tensor, input.shape())?;
            if input.placed().is_none() {
                slot.fit_device(tensor, || self.graphs.forget_graphs())?;
                slot.fit_host(tensor)?;
                input.copy_to(&mut slot.host[..slot.len]);
            }
            let address = address_of(slot, input.placed(), placement.on_device);
            self.addresses.push(address);
            self.key.extend(input.shape().iter().map(|&extent| extent as u64).chain([address]));
            // A carried input is in the context's own memory, whose moves drop the graphs.
            let foreign =
                input.placed().filter(|_| self.carries.iter().all(|it| it.input != index));
            self.key.extend(foreign.map_or(Ok([0; 2]), Placed::identity)?);
            if placement.is_read_by_host() {
                self.key.extend(slot.bytes().iter().map(|&byte| u64::from(byte)));
            }
        }
        Ok(())
    }

    /// Finds memory for each output, now that the shapes are known, and adds it to the addresses.
    ///
    /// An output whose shape depends on the data gets the address 0. TensorRT asks for its memory
    /// during the run.
    fn place_outputs(&mut self, engine: &Engine, targets: &[Option<Placed>]) -> Result<()> {
        for (index, target) in (engine.inputs().len()..).zip(targets) {
            let (tensor, slot) = (&engine.tensors()[index], &mut self.slots[index]);
            let on_device = engine.placement(index).on_device;
            slot.holds_result = target.is_none() && on_device;
            match (self.graphs.current().raw.shape(index), target) {
                (None, _) if slot.is_carried => {
                    let what =
                        format!("carrying {:?}, whose shape depends on the data,", tensor.name);
                    return Err(Error::unsupported(what, "copy it with `DeviceTensor::copy_from`"));
                }
                (None, None) if on_device => {
                    // The run may move the slot, for which another shape could have a graph.
                    self.graphs.forget_graphs();
                    self.addresses.push(0);
                    continue;
                }
                (None, _) => {
                    let problem = format!(
                        "the shape of output {:?} depends on the data; leave it out",
                        tensor.name
                    );
                    return Err(Error::BadMemory { problem });
                }
                (Some(shape), Some(placed)) if shape != &placed.shape[..] => {
                    return Err(wrong_shape(&tensor.name, shape, &placed.shape));
                }
                (Some(shape), _) => slot.set_shape(tensor, shape)?,
            }
            if slot.holds_result {
                slot.fit_device(tensor, || self.graphs.forget_graphs())?;
            } else if !on_device {
                slot.fit_host(tensor)?;
            }
            self.addresses.push(address_of(slot, target.as_ref(), on_device));
        }
        Ok(())
    }

    /// Queues the uploads, the engine and the downloads, and waits for them all.
    fn launch(
        &mut self,
        engine: &Engine,
        inputs: &[Input],
        targets: &[Option<Placed>],
        download: bool,
    ) -> Result<()> {
        let Self { graphs, slots, addresses, stream, marks, timing, .. } = self;
        let (entry, marks) = (graphs.current_mut(), marks.as_ref());
        let mark =
            |queue: &Queue, stage: usize| marks.map_or(Ok(()), |marks| marks[stage].record(queue));
        let (input_slots, output_slots) = slots.split_at_mut(inputs.len());

        let scratch = entry.raw.scratch().clone();
        let mut turn = scratch.turn();
        turn.settle(engine.device())?;
        let enqueue = stream.scope(|queue| {
            scratch.claim(queue)?;
            mark(queue, 0)?;
            for (index, (input, slot)) in inputs.iter().zip(&*input_slots).enumerate() {
                match input.placed() {
                    Some(placed) => placed.claim(queue, Access::Read)?,
                    None if engine.placement(index).on_device => {
                        queue.upload(slot.bytes(), &slot.device)?
                    }
                    None => {}
                }
            }
            targets.iter().flatten().try_for_each(|placed| placed.claim(queue, Access::Write))?;
            mark(queue, 1)?;
            let started = Instant::now();
            // SAFETY: every address was just checked or sized for the entry's shapes. The caller's
            // memory and the scratch memory are claimed above and borrowed until the scope ends, and only `self` can reach
            // the slots and the graphs. If an address that is not in the key has changed,
            // `fit_device` has dropped the graphs.
            unsafe { entry.enqueue(addresses, queue) }?;
            let enqueue = started.elapsed();
            mark(queue, 2)?;

            for (index, slot) in (inputs.len()..).zip(output_slots) {
                let tensor = &engine.tensors()[index];
                if addresses[index] == 0 {
                    adopt(slot, tensor, engine.placement(index).layout, entry.raw.reports())?;
                }
                if download && slot.holds_result && !slot.is_carried {
                    slot.fit_host(tensor)?;
                    let Slot { host, device, len, .. } = slot;
                    queue.download(device, &mut host[..*len])?;
                }
            }
            mark(queue, 3).map(|()| enqueue)
        })?;

        if let Some([start, uploaded, computed, end]) = marks {
            let upload = uploaded.since(start)?;
            let compute = computed.since(uploaded)?;
            let download = end.since(computed)?;
            *timing = Some(Timing { upload, enqueue, compute, download });
        }
        Ok(())
    }
}

/// The address to give TensorRT for a tensor, which is never zero.
///
/// An empty tensor of the caller's may have no address, so it gets the slot's.
fn address_of(slot: &mut Slot, placed: Option<&Placed>, on_device: bool) -> u64 {
    match placed {
        Some(placed) if placed.bytes > 0 => placed.address,
        _ if on_device => slot.device.address(),
        _ => slot.host_address() as u64,
    }
}

/// Takes into its slot an output whose shape and memory TensorRT settled during the run.
fn adopt(
    slot: &mut Slot,
    tensor: &crate::TensorInfo,
    layout: Layout,
    reports: &super::reports::Reports,
) -> Result<()> {
    let silent = || Error::TensorRt {
        doing: "running the engine",
        call: format!("it gave no shape that fits for output {:?}", tensor.name),
        message: String::new(),
    };
    let (shape, buffer) = reports.take_output(&tensor.name).ok_or_else(silent)?;
    let shape: Option<Vec<_>> =
        layout.in_memory(&shape).into_iter().map(|extent| extent.try_into().ok()).collect();
    slot.set_shape(tensor, &shape.ok_or_else(silent)?)?;
    if slot.len > 0 {
        slot.device = buffer.filter(|buffer| buffer.len() >= slot.len).ok_or_else(silent)?;
    }
    Ok(())
}
