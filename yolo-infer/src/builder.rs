//! The options for opening a model, and the steps from a model's file to a [`Detector`].

use std::{path::Path, sync::Arc};

use trt::{
    Backend, Builder, Cache, DataType, Device, Engine, Flavor, LoadOptions, ModelFile, Onnx, Plan,
    RawHead, SessionOptions, ShapeRange,
};

use crate::{
    Detector, Error, InputPixels, Layout, Letterbox, Result, Task,
    detect::{cpu::Cpu, gpu::Gpu},
    detector::Runner,
    model::{Hints, MAX_SIDE, Model, Signature, clues::Clues},
};

/// The options for opening a [`Detector`].
///
/// Most models need none of them. [`layout`](Self::layout), [`pixels`](Self::pixels) and
/// [`anchors`](Self::anchors) are for a model that does not show how to run it, and the error
/// [`Error::Ambiguous`] asks for them when they are needed.
///
/// ```no_run
/// use yolo_infer::{Backend, Detector};
///
/// let options = Detector::builder().backend(Backend::Gpu(1)).input_size(640, 384).batch(8).fp16(true);
/// let detector = options.open("yolov5n-dynamic.onnx")?;
/// # Ok::<(), yolo_infer::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct DetectorBuilder {
    pub(crate) backend: Backend,
    pub(crate) load: LoadOptions,
    pub(crate) cache: Cache,
    pub(crate) fp16: Option<bool>,
    pub(crate) hints: Hints,
    /// Whether the engine must have the model's own outputs, as a benchmark's baseline does.
    pub(crate) is_stock: bool,
}

impl DetectorBuilder {
    /// Where the model runs. If [`Backend::Auto`], the default, chooses the CPU,
    /// [`Detector::fallback_reason`] says why.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Which plans may be loaded, such as one that was built for another model of GPU. A cache in
    /// these options is ignored: set it with [`Self::cache`].
    pub fn load_options(mut self, options: LoadOptions) -> Self {
        self.load = options;
        self
    }

    /// Where the plans that are built from ONNX models, and compiled kernels, are kept.
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = cache;
        self
    }

    /// The size of the model's input, which is rounded up to a multiple of the model's stride.
    ///
    /// The default is the model's own size, or 640 x 640 if that is dynamic. An ONNX model that was
    /// exported at another size is rewritten for this one, if [`Onnx::with_size`] can do so. A size
    /// that the model cannot take gives [`Error::Size`].
    pub fn input_size(mut self, width: u32, height: u32) -> Self {
        self.hints.size = Some((width, height));
        self
    }

    /// How many frames should run at once. The default is 1, and [`Detector::batch`] gives the result.
    ///
    /// A GPU takes as many as the model allows. An ONNX model that was exported with a batch of 1 is
    /// rewritten for the larger batch, if [`Onnx::with_batch`] can do so. The CPU runs the model
    /// several times side by side, at most once for each core.
    pub fn batch(mut self, frames: usize) -> Self {
        self.hints.batch = Some(frames);
        self
    }

    /// Whether to build an fp32 ONNX model in fp16. By default only a Jetson does. It changes nothing
    /// for a plan, or on the CPU.
    pub fn fp16(mut self, on: bool) -> Self {
        self.fp16 = Some(on);
        self
    }

    /// The name of each class, in place of the model's own.
    ///
    /// ```no_run
    /// let detector = yolo_infer::Detector::builder().names(["helmet", "vest"]).open("best.onnx")?;
    /// # Ok::<(), yolo_infer::Error>(())
    /// ```
    pub fn names(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.hints.names = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// What the model finds, if its metadata does not say. A plan that `trtexec` built has none.
    pub fn task(mut self, task: Task) -> Self {
        self.hints.task = Some(task);
        self
    }

    /// How to read the model's outputs, if they fit more than one layout.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.hints.layout = Some(layout);
        self
    }

    /// The channel order and the range of values that the model takes, if it does not show them.
    pub fn pixels(mut self, pixels: InputPixels) -> Self {
        self.hints.pixels = Some(pixels);
        self
    }

    /// The anchors of a model that was exported without the step that decodes its heads: the width
    /// and height of each, in pixels, from the finest head to the coarsest.
    pub fn anchors(mut self, anchors: &[[f32; 2]]) -> Self {
        self.hints.anchors = Some(anchors.into());
        self
    }

    /// Opens the ONNX model or the plan in a file.
    pub fn open(&self, weights: impl AsRef<Path>) -> Result<Detector> {
        match ModelFile::read(weights)? {
            ModelFile::Onnx(onnx) => self.open_onnx(&onnx),
            ModelFile::Plan(plan) => self.open_plan(&plan),
        }
    }

    /// Opens a plan. A plan runs only on a GPU, so [`Backend::Cpu`] gives [`Error::PlanOnCpu`].
    pub fn open_plan(&self, plan: &Plan) -> Result<Detector> {
        let session = self.session_options().open_plan(plan)?;
        self.on_gpu(
            session.engine().expect("a plan runs on a GPU"),
            Clues::of(&plan.outline()),
            &[],
        )
    }

    /// Opens an ONNX model. For a GPU its plan is built once, and afterwards comes from the cache.
    ///
    /// On TensorRT-RTX, a YOLOv5 is built [without its head](Onnx::without_head), which the detector's
    /// kernels replace. So [`Detector::engine`] may have other outputs than the model.
    pub fn open_onnx(&self, onnx: &Onnx) -> Result<Detector> {
        let resized = self.resized(onnx)?;
        let onnx = resized.as_ref().unwrap_or(onnx);
        let clues = Clues::of(&onnx.outline());
        let mut cut_heads = Vec::new();
        let opened = self.session_options().open_onnx_with(onnx, |builder| {
            let widened = self.widened(onnx);
            let stock = widened.as_ref().unwrap_or(onnx);
            let model = model_of(stock, clues, &self.hints)?;
            model.check()?;
            let builder = self.configure(builder, &model);
            let Some((cut, heads)) = self.cut(stock) else { return Ok((builder, widened)) };
            cut_heads = heads;
            Ok((builder, Some(cut)))
        });
        let hints = self.hints_for_cpu();
        if let Err(Error::Cpu { .. }) = opened {
            // If the model is no detector, that explains more than an operator that the CPU lacks.
            model_of(onnx, clues, &hints)?;
        }
        let mut session = opened?;
        if let Some(engine) = session.engine() {
            return self.on_gpu(engine, clues, &cut_heads);
        }
        let fallback_reason = session.take_fallback_reason().map(Arc::new);
        let cpu =
            Cpu::new(session, &model_of(onnx, clues, &hints)?, self.hints.batch.unwrap_or(1))?;
        Ok(Detector::new(Runner::Cpu(Box::new(cpu)), fallback_reason))
    }

    /// The batch size, width and height that a plan gets with these options, for a model that is
    /// already [resized](Self::resized).
    ///
    /// It needs no GPU and builds nothing, so it can check a request before a long build.
    #[cfg(feature = "pipeline")]
    pub(crate) fn input(&self, onnx: &Onnx) -> Result<[usize; 3]> {
        let widened = self.widened(onnx);
        let model = model_of(widened.as_ref().unwrap_or(onnx), Clues::default(), &self.hints)?;
        Ok([model.batch, model.input_format.width, model.input_format.height])
    }

    /// The [`Letterbox`] that prepares pictures for `onnx` just as a detector with these options does.
    ///
    /// How a picture is placed depends on the model's layout, so this runs the model once on the CPU.
    pub fn letterbox(&self, onnx: &Onnx) -> Result<Letterbox> {
        let resized = self.resized(onnx)?;
        let onnx = resized.as_ref().unwrap_or(onnx);
        let hints = self.hints_for_cpu();
        let model = model_of(onnx, Clues::of(&onnx.outline()), &hints)?;
        let session = SessionOptions::new().backend(Backend::Cpu).open_onnx(onnx);
        let tried = session.map_err(Error::from).and_then(|session| Cpu::new(session, &model, 1));
        let input_format = match tried {
            // The model may use TensorRT's plugins, and then its declared shapes have to do.
            Err(error @ Error::Cpu { .. }) => model.recognise_untried().ok_or(error)??.input_format,
            cpu => cpu?.spec.input_format,
        };
        Ok(Letterbox::new(input_format))
    }

    /// Builds a plan with these options' size, batch and precision, and whatever else `builder` asks
    /// for. It has the model's own outputs, so other programs can run it too.
    ///
    /// ```no_run
    /// use yolo_infer::{Detector, trt::{Builder, Device, Onnx}};
    ///
    /// let builder = Builder::new(&Device::new(0)?);
    /// let options = Detector::builder().batch(8).fp16(true);
    /// options.build_plan(builder, &Onnx::read("best.onnx")?)?.save("best.plan")?;
    /// # Ok::<(), yolo_infer::Error>(())
    /// ```
    pub fn build_plan(&self, builder: Builder, onnx: &Onnx) -> Result<Plan> {
        let resized = self.resized(onnx)?;
        let onnx = resized.as_ref().unwrap_or(onnx);
        let clues = Clues::of(&onnx.outline());
        let widened = self.widened(onnx);
        let onnx = widened.as_ref().unwrap_or(onnx);
        let model = model_of(onnx, clues, &self.hints)?;
        // Other errors, such as wrong names, can still be put right when the plan is opened.
        if let Err(error @ Error::Model { .. }) = model.check() {
            return Err(error);
        }
        Ok(self.configure(builder, &model).build(onnx)?)
    }

    fn session_options(&self) -> SessionOptions {
        let options = SessionOptions::new().backend(self.backend);
        options.load_options(self.load.clone()).cache(self.cache.clone())
    }

    /// The CPU keeps the model's smallest batch, and takes more frames by running it side by side.
    fn hints_for_cpu(&self) -> Hints {
        Hints { batch: None, ..self.hints.clone() }
    }

    /// A copy of the model for the size that was asked for, if it does not take that size as it is.
    pub(crate) fn resized(&self, onnx: &Onnx) -> Result<Option<Onnx>> {
        let Err(Error::Size { asked, takes }) = model_of(onnx, Clues::default(), &self.hints)
        else {
            return Ok(None);
        };
        let stride = signature_of(onnx).stride();
        let sides = [asked.0, asked.1].map(|side| (side as usize).next_multiple_of(stride));
        if !sides.iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::Size { asked, takes });
        }
        match onnx.with_size(sides[0], sides[1]) {
            Err(trt::Error::Unsupported { what, .. }) => {
                Err(Error::Size { asked, takes: format!("{takes}, and {what} is not supported") })
            }
            resized => Ok(Some(resized?)),
        }
    }

    /// A copy of the model with the batch that was asked for, if its own is fixed at 1 and can change.
    ///
    /// YOLOv5 exports a batch of 1 unless told otherwise, which leaves most of a large GPU idle.
    fn widened(&self, onnx: &Onnx) -> Option<Onnx> {
        let is_single = onnx.inputs().first()?.shape.first() == Some(&Some(1));
        let batch = self.hints.batch.filter(|&batch| is_single && batch > 1)?.min(MAX_SIDE);
        onnx.with_batch(batch).inspect_err(|why| tracing::debug!("{why}")).ok()
    }

    /// A copy of the model without its head, where that is known to be faster.
    fn cut(&self, onnx: &Onnx) -> Option<(Onnx, Vec<RawHead>)> {
        let is_rtx = trt::release().is_ok_and(|release| release.flavor == Flavor::Rtx);
        let may_be_yolov5 = self.hints.layout.is_none_or(|layout| layout == Layout::Yolov5);
        (is_rtx && may_be_yolov5 && !self.is_stock).then(|| onnx.without_head())?
    }

    /// Gives a build the model's input shape and its precision.
    fn configure(&self, builder: Builder, model: &Model) -> Builder {
        let builder = builder.shape(&model.input().name, ShapeRange::fixed(&model.tensor_shape()));
        let is_fp32 = match model.input().data_type {
            DataType::U8 => model.signature.outputs.iter().all(|it| it.data_type != DataType::F16),
            data_type => data_type == DataType::F32,
        };
        let fp16 = self.fp16.unwrap_or(builder.device().is_some_and(Device::is_integrated));
        if fp16 && is_fp32 { builder.fp16(true) } else { builder }
    }

    fn on_gpu(&self, engine: &Engine, clues: Clues, cut_heads: &[RawHead]) -> Result<Detector> {
        let inputs = engine.inputs();
        let signature =
            Signature { inputs, outputs: engine.outputs(), metadata: engine.metadata() };
        let range = inputs.first().map(|input| engine.input_range(&input.name)).transpose()?;
        let model = Model { cut_heads, ..Model::new(signature, range, clues, &self.hints)? };
        let gpu = Gpu::new(engine.clone(), &model)?;
        Ok(Detector::new(Runner::Gpu(Box::new(gpu)), None))
    }
}

fn model_of<'a>(onnx: &'a Onnx, clues: Clues, hints: &'a Hints) -> Result<Model<'a>> {
    Model::new(signature_of(onnx), None, clues, hints)
}

fn signature_of(onnx: &Onnx) -> Signature<'_> {
    Signature { inputs: onnx.inputs(), outputs: onnx.outputs(), metadata: onnx.metadata() }
}

#[cfg(all(test, feature = "pipeline"))]
mod tests {
    use super::*;
    use crate::{Frame, PixelFormat};

    /// The CPU's decoder is the kernels' reference, so this checks how the cut heads are described.
    #[test]
    fn a_model_without_its_head_gives_the_same_boxes_and_rows() {
        let demo = Onnx::from_bytes(include_bytes!("../demo/shapes.onnx")).unwrap();
        let stock = demo.with_size(352, 288).unwrap().with_batch(2).unwrap();
        let (cut, heads) = stock.without_head().unwrap();
        let hints = Hints::default();
        let model =
            Model { cut_heads: &heads, ..model_of(&cut, Clues::default(), &hints).unwrap() };
        let session = SessionOptions::new().backend(Backend::Cpu).open_onnx(&cut).unwrap();
        let cut = Detector::new(Runner::Cpu(Cpu::new(session, &model, 2).unwrap().into()), None);
        let stock = Detector::builder().backend(Backend::Cpu).open_onnx(&stock).unwrap();

        let photo = image::load_from_memory(include_bytes!("../demo/shapes.jpg")).unwrap();
        let photos = [photo.to_rgb8(), photo.fliph().to_rgb8()];
        let frame = |it| Frame::new(it, photo.width(), photo.height(), PixelFormat::Rgb).unwrap();
        let frames = photos.each_ref().map(|it| frame(it));
        let [cut, stock] = [cut, stock].map(|mut it| it.detect_batch(&frames).unwrap().concat());
        assert!(cut.len() == stock.len() && cut.len() > 10, "{cut:?} {stock:?}");
        for (a, b) in cut.iter().zip(&stock) {
            let gaps = [a.left - b.left, a.top - b.top, a.right - b.right, a.bottom - b.bottom];
            assert!(gaps.iter().all(|gap| gap.abs() < 0.01), "{a:?} {b:?}");
            assert!(
                (a.row, a.class) == (b.row, b.class) && (a.confidence - b.confidence).abs() < 1e-4
            );
        }
    }
}
