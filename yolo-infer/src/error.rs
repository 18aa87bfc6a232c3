//! The errors of opening a model and detecting with it.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be opened or run. Each message gives the cause, and then a line of help.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field is")]
pub enum Error {
    /// A failure of the GPU, TensorRT or the model's file.
    #[error(transparent)]
    Trt(trt::Error),

    /// The model is not a YOLO detector.
    #[error(
        "this is not a YOLO detection model: {problem}\n  tensors: {tensors}\n\
         help: export a detector with YOLOv5's `python export.py --weights MODEL.pt --include onnx`, \
         or with Ultralytics' `yolo export model=MODEL.pt format=onnx`"
    )]
    #[non_exhaustive]
    Model { problem: String, tensors: String },

    /// The model can be read in more than one way, and needs a setting that says which. The help
    /// names the command's flag and the method of [`DetectorBuilder`](crate::DetectorBuilder).
    #[error("the model is ambiguous: {question}\n  tensors: {tensors}\nhelp: {help}")]
    #[non_exhaustive]
    Ambiguous { question: String, tensors: String, help: String },

    /// The outputs for a real picture are impossible in the layout that was chosen for the model.
    #[error(
        "the model's outputs are not what they were taken for: {problem}\n\
         help: name their layout with --layout (`DetectorBuilder::layout`), or export the model \
         without its own post-processing"
    )]
    #[non_exhaustive]
    Misread { problem: String },

    /// The model cannot take the width and height that were asked for.
    #[error(
        "the model cannot run at {}x{}: it takes {takes}\n\
         help: leave the size out, or export the model at that size or with --dynamic",
        asked.0, asked.1
    )]
    #[non_exhaustive]
    Size { asked: (u32, u32), takes: String },

    /// The class names do not fit the model.
    #[error(
        "the class names do not fit the model: {problem}\nhelp: give the names that it was trained with"
    )]
    #[non_exhaustive]
    Names { problem: String },

    /// [`Detector::set_classes`](crate::Detector::set_classes) named a class that the model lacks.
    #[error("the model has no class {class}\nhelp: its {count} classes are numbered from 0")]
    #[non_exhaustive]
    Class { class: usize, count: usize },

    /// The CPU backend could not load or run the model.
    #[error(
        "the CPU backend cannot run this model: {reason}\nhelp: export it with opset 12 to 17, or use a GPU"
    )]
    #[non_exhaustive]
    Cpu { reason: String },

    /// A plan was given to the CPU backend.
    #[error(
        "a TensorRT plan runs only on a GPU\nhelp: for the CPU, use the ONNX model that it was built from"
    )]
    #[non_exhaustive]
    PlanOnCpu,

    /// A frame's size does not fit its pixels.
    #[error(
        "bad frame: {problem}\nhelp: give the width and height in pixels and the stride in bytes"
    )]
    #[non_exhaustive]
    Frame { problem: String },

    /// One batch's masks or keypoints would take more than a gigabyte.
    #[error(
        "a batch's results would take more than 1 GiB\n\
         help: lower --max-det (`Thresholds::max_detections`), or raise the confidence"
    )]
    #[non_exhaustive]
    TooManyResults,
    /// A threshold is out of range.
    #[error("the {name} threshold is {value}\nhelp: give a number from 0 to 1")]
    #[non_exhaustive]
    Threshold { name: &'static str, value: f32 },
}

/// The two failures of the CPU backend become variants of their own, and the rest [`Error::Trt`].
impl From<trt::Error> for Error {
    fn from(error: trt::Error) -> Self {
        match error {
            trt::Error::Cpu { reason, .. } => Self::Cpu { reason },
            trt::Error::PlanOnCpu => Self::PlanOnCpu,
            other => Self::Trt(other),
        }
    }
}

impl Error {
    /// The broad kind of the failure, which tells a missing GPU or a refused plan from the rest.
    pub fn kind(&self) -> trt::ErrorKind {
        match self {
            Self::Trt(error) => error.kind(),
            _ => trt::ErrorKind::Other,
        }
    }
}
