//! Laying out a line of text in any script, as outlines that can be drawn at any size.

use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError};

use ab_glyph::{Font, FontRef, GlyphId, Outline, OutlinedGlyph, PxScaleFactor, point};
use cosmic_text::{
    Attrs, Buffer, Family, FontSystem, LayoutGlyph, Metrics, Shaping, Wrap,
    fontdb::{Database, Source},
};

const FAMILY: &str = "DejaVu Sans";
/// That font's height above the baseline, in ems.
const ASCENT: f32 = 0.928;
/// The height of a line of that font, in ems.
const HEIGHT: f32 = 1.164;

/// The bundled font alone. It draws the same on every machine, and takes no time to find.
static BUNDLED: LazyLock<Mutex<FontSystem>> = LazyLock::new(|| fonts(Database::new()));

/// The machine's fonts too. Listing them is slow, so it waits until the bundled font lacks a letter.
static INSTALLED: LazyLock<Mutex<FontSystem>> = LazyLock::new(|| {
    let mut database = Database::new();
    database.load_system_fonts();
    fonts(database)
});

/// A font system with the fonts in `database` and the bundled one.
fn fonts(mut database: Database) -> Mutex<FontSystem> {
    database.load_font_source(Source::Binary(Arc::new(dejavu::sans::regular())));
    // The language chooses between the Chinese, Japanese and Korean forms of a character.
    let locale = std::env::var("LANG").unwrap_or_default();
    let locale = locale.split('.').next().unwrap_or_default().replace('_', "-");
    FontSystem::new_with_locale_and_db(locale, database).into()
}

/// One line of text that has been laid out. All its lengths are multiples of the line's height.
#[derive(Default)]
pub(crate) struct Lettering {
    glyphs: Vec<Glyph>,
    width: f32,
    /// The size at which it was last drawn, and its spots at that size.
    last_drawn: Mutex<Option<(f32, Arc<[Spot]>)>>,
}

/// A pixel that some text touches, counted from the text's top left corner.
pub(super) struct Spot {
    pub x: i32,
    pub y: i32,
    /// How much of the pixel the text covers, up to 1.
    pub share: f32,
}

/// One letter's shape, and its place in the line.
#[derive(Clone)]
struct Glyph {
    outline: Arc<Outline>,
    /// The size of a unit of the outline.
    unit: f32,
    /// The start of its baseline, from the line's top left corner.
    origin: (f32, f32),
}

impl Lettering {
    /// Lays out text of our own, whose letters the bundled font has.
    pub fn plain(words: &str) -> Self {
        Self::of(words).expect("the bundled font has our letters")
    }

    /// Lays out a class's name, or if no font has its letters, its number. `warning` limits the
    /// warning about that to one.
    pub fn of_class(class: usize, name: &str, warning: &Once) -> Self {
        Self::of(name).unwrap_or_else(|| {
            warning.call_once(|| {
                tracing::warn!(
                    "no font here has the letters of \"{}\", so such classes are drawn by number; \
                     on Debian or Ubuntu, `sudo apt install fonts-noto-core fonts-noto-cjk`",
                    trt_io::printable(name)
                );
            });
            Self::plain(&format!("class{class}"))
        })
    }

    /// Lays out the first 100 characters, or gives `None` if one of them is in no font on this machine.
    fn of(words: &str) -> Option<Self> {
        let words: String = words.chars().take(100).collect();
        let words = words.replace(|c: char| c.is_control() || c.is_whitespace(), " ");
        let with = |fonts: &Mutex<FontSystem>| {
            Self::shape(&words, &mut fonts.lock().unwrap_or_else(PoisonError::into_inner))
        };
        with(&BUNDLED).or_else(|| with(&INSTALLED))
    }

    /// Chooses, orders and places the glyphs, as the script of the text asks.
    fn shape(words: &str, fonts: &mut FontSystem) -> Option<Self> {
        const EM: f32 = 1000.0;
        let mut buffer = Buffer::new(fonts, Metrics::new(EM, EM));
        buffer.set_wrap(Wrap::None);
        buffer.set_text(words, &Attrs::new().family(Family::Name(FAMILY)), Shaping::Advanced, None);
        buffer.shape_until_scroll(fonts, false);
        let placed: Vec<LayoutGlyph> =
            buffer.layout_runs().flat_map(|run| run.glyphs).cloned().collect();
        let left = placed.iter().map(|glyph| glyph.x).fold(f32::INFINITY, f32::min);
        let mut line = Self::default();
        for glyph in &placed {
            line.width = line.width.max((glyph.x + glyph.w - left) / EM / HEIGHT);
            let outline = fonts.db().with_face_data(glyph.font_id, |data, index| {
                let font = FontRef::try_from_slice_and_index(data, index).ok()?;
                Some((font.outline(GlyphId(glyph.glyph_id))?, font.units_per_em()?))
            });
            match outline.flatten() {
                // Glyph 0 is the empty box that a font draws for a letter that it lacks.
                _ if glyph.glyph_id == 0 => return None,
                Some((outline, units)) => {
                    let x = (glyph.x - left) / EM + glyph.x_offset;
                    let origin = (x / HEIGHT, (ASCENT - glyph.y_offset) / HEIGHT);
                    line.glyphs.push(Glyph {
                        outline: outline.into(),
                        unit: 1.0 / units / HEIGHT,
                        origin,
                    });
                }
                // Only a space may have no outline. Anything else comes from a font of bitmaps.
                None if glyph.w > 0.0 && !words[glyph.start..glyph.end].trim().is_empty() => {
                    return None;
                }
                None => {}
            }
        }
        Some(line)
    }

    /// Adds `more` on its right.
    pub fn push(&mut self, more: &Self) {
        let moved = |glyph: &Glyph| Glyph {
            origin: (glyph.origin.0 + self.width, glyph.origin.1),
            ..glyph.clone()
        };
        let glyphs = Vec::from_iter(more.glyphs.iter().map(moved));
        self.glyphs.extend(glyphs);
        self.width += more.width;
        self.last_drawn = Mutex::default();
    }

    /// Its width in pixels, for a line that is `size` pixels high.
    pub fn width(&self, size: f32) -> i64 {
        (self.width * size).ceil() as i64
    }

    /// The pixels that it touches, for a line that is `size` pixels high. They are worked out again
    /// only when the size changes.
    pub(super) fn spots(&self, size: f32) -> Arc<[Spot]> {
        let mut last = self.last_drawn.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|(its, _)| *its != size);
        last.get_or_insert_with(|| (size, self.rasterise(size).into())).1.clone()
    }

    fn rasterise(&self, size: f32) -> Vec<Spot> {
        let mut spots = Vec::new();
        for Glyph { outline, unit, origin: (x, y) } in &self.glyphs {
            let glyph =
                GlyphId(0).with_scale_and_position(size, point(x * size, (y * size).round()));
            let scale = PxScaleFactor { horizontal: unit * size, vertical: unit * size };
            let glyph = OutlinedGlyph::new(glyph, Outline::clone(outline), scale);
            let corner = glyph.px_bounds().min;
            glyph.draw(|dx, dy, share| {
                let (x, y) = (corner.x as i32 + dx as i32, corner.y as i32 + dy as i32);
                spots.extend((share > 1.0 / 512.0).then_some(Spot { x, y, share: share.min(1.0) }));
            });
        }
        spots
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ink(words: &str) -> Vec<(i64, i64)> {
        let line = Lettering::of(words).unwrap();
        // What was drawn at another size must not be used again.
        assert!(line.spots(11.0).len() < line.spots(40.0).len());
        let spots = line.spots(40.0);
        let inked = spots.iter().filter(|spot| spot.share > 0.5);
        let mut pixels = Vec::from_iter(inked.map(|spot| (spot.x.into(), spot.y.into())));
        assert!(
            pixels
                .iter()
                .all(|(x, y)| (-2..line.width(40.0) + 2).contains(x) && (0..42).contains(y))
        );
        pixels.sort();
        pixels
    }

    #[test]
    fn letters_are_joined_and_ordered_as_their_script_asks() {
        // Arabic's initial and final forms, and Hebrew in the order in which it is seen.
        assert_eq!(ink("\u{628}\u{628}"), ink("\u{fe91}\u{fe90}"));
        assert_ne!(ink("\u{628}\u{628}"), ink("\u{628}\u{200c}\u{628}"));
        let leftmost = |words| ink(words).into_iter().take(30).collect::<Vec<_>>();
        assert_eq!(leftmost("\u{5d0}\u{5d1}"), leftmost("\u{5d1}"));
        assert_eq!(ink("e\u{301}\n"), ink("é"));
        assert!(Lettering::of("\u{10fffd}").is_none());
    }
}
