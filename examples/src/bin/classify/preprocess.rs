//! What transformers' image processors for ViT and ConvNeXT do to a picture. ResNet uses ConvNeXT's.
//!
//! Any other processor or setting is refused, since a model that gets the wrong pixels still gives
//! plausible classes.

use std::{error::Error, fmt::Display};

use image::{
    RgbImage,
    imageops::{self, FilterType},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use trt::ndarray::Array4;

use crate::Result;

/// The longest side to which a picture is resized. It bounds the memory.
const LONGEST_SIDE: u32 = 16_384;

/// `preprocessor_config.json`, in which an absent setting has the processor's default.
#[derive(Deserialize)]
pub struct Settings {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    size: Option<Size>,
    crop_pct: Option<f64>,
    resample: Option<u32>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f32>,
    do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "size must be a number, a height and a width, or a shortest_edge")]
enum Size {
    Side(u32),
    Exact { height: u32, width: u32 },
    Shortest { shortest_edge: u32 },
}

/// Turns pictures into a model's input.
pub struct Preprocessor {
    width: u32,
    height: u32,
    /// If the middle is cut out, the picture's shorter side before that. Otherwise it is stretched.
    shorter_side: Option<u32>,
    filter: FilterType,
    scale: f32,
    mean: [f32; 3],
    deviation: [f32; 3],
}

impl Preprocessor {
    /// Old files do not name their processor, which then follows from the `model_type`.
    pub fn new(settings: Settings, model_type: &str) -> Result<Self> {
        let named = settings.image_processor_type.or(settings.feature_extractor_type);
        let name = named.as_deref().unwrap_or(model_type);
        let endings = ["ImageProcessor", "ImageProcessorFast", "FeatureExtractor"];
        let is_vit = match endings.iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name) {
            "ViT" | "vit" => true,
            "ConvNext" | "convnext" | "resnet" => false,
            _ => return Err(refusal(format_args!("the image processor of {name:?}"))),
        };
        if let Some((name, value)) = settings.others.iter().find(|it| !is_idle(it, is_vit)) {
            return Err(refusal(format_args!("{name:?}: {value}")));
        }

        let size = settings.size.unwrap_or(Size::Side(if is_vit { 224 } else { 384 }));
        let (width, height) = match (size, is_vit) {
            (Size::Side(side), _) | (Size::Shortest { shortest_edge: side }, false) => (side, side),
            (Size::Exact { height, width }, true) => (width, height),
            _ => return Err(refusal("that kind of size for this processor")),
        };
        // ConvNeXT was evaluated on a crop below 384 pixels, and on the whole picture from there on.
        let crop = settings.crop_pct.unwrap_or(0.875);
        let shorter_side = (!is_vit && width < 384).then_some((f64::from(width) / crop) as u32);
        if ![width, height].iter().all(|side| (1..=LONGEST_SIDE).contains(side)) {
            return Err(refusal(format_args!("a size of {width}x{height}")));
        }
        if shorter_side.is_some_and(|side| !(width..=LONGEST_SIDE).contains(&side)) {
            return Err(refusal(format_args!("\"crop_pct\": {crop}")));
        }
        // These are Pillow's numbers for its filters.
        let filter = match settings.resample.unwrap_or(if is_vit { 2 } else { 3 }) {
            1 => FilterType::Lanczos3,
            2 => FilterType::Triangle,
            3 => FilterType::CatmullRom,
            other => return Err(refusal(format_args!("\"resample\": {other}"))),
        };
        let scale = match settings.do_rescale {
            Some(false) => 1.0,
            _ => settings.rescale_factor.unwrap_or(1.0 / 255.0),
        };
        let [mean, deviation] = match settings.do_normalize {
            Some(false) => [[0.0; 3], [1.0; 3]],
            _ => [settings.image_mean, settings.image_std].map(|it| it.unwrap_or([0.5; 3])),
        };
        if deviation.contains(&0.0) {
            return Err(refusal("an image_std of zero"));
        }
        Ok(Self { width, height, shorter_side, filter, scale, mean, deviation })
    }

    /// The shape of what [`Self::apply`] gives.
    pub fn shape(&self) -> [usize; 4] {
        [1, 3, self.height as usize, self.width as usize]
    }

    /// Resizes, crops and normalises a picture.
    pub fn apply(&self, picture: &RgbImage) -> Result<Array4<f32>> {
        let sides = [picture.width(), picture.height()].map(u64::from);
        let shorter = sides[0].min(sides[1]).max(1);
        let [width, height] = match self.shorter_side {
            Some(wanted) => sides.map(|side| side * u64::from(wanted) / shorter),
            None => [self.width, self.height].map(u64::from),
        };
        if sides.contains(&0) || width.max(height) > LONGEST_SIDE.into() {
            let [width, height] = sides;
            return Err(
                format!("a picture of {width}x{height} is too narrow\nhelp: crop it").into()
            );
        }
        // Pillow resizes the width and then the height, and rounds to bytes in between.
        let narrowed = imageops::resize(picture, width as u32, picture.height(), self.filter);
        let resized = imageops::resize(&narrowed, width as u32, height as u32, self.filter);
        let left = (resized.width() - self.width) / 2;
        let top = (resized.height() - self.height) / 2;
        Ok(Array4::from_shape_fn(self.shape(), |(_, channel, y, x)| {
            let value = f32::from(resized[(left + x as u32, top + y as u32)][channel]);
            (value * self.scale - self.mean[channel]) / self.deviation[channel]
        }))
    }
}

/// Whether a setting that [`Settings`] has no field for leaves the pixels as they are made here.
fn is_idle((name, value): &(&String, &Value), is_vit: bool) -> bool {
    match name.as_str() {
        "do_resize" => **value == true,
        "default_to_square" => **value == is_vit,
        "data_format" => **value == "channels_first",
        "do_center_crop" | "do_pad" if **value == false => true,
        "crop_size" | "do_convert_rgb" | "processor_class" => true,
        _ => value.is_null(),
    }
}

fn refusal(what: impl Display) -> Box<dyn Error> {
    format!(
        "preprocessor_config.json asks for {what}, which this example does not implement\n\
         help: add it to preprocess.rs, or use a model with ViT's or ResNet's preprocessing"
    )
    .into()
}
