//! The length of a tensor's axis, as a formula in the size of the picture.

/// A picture's height and width.
pub(super) type Size = [i64; 2];

/// One side of a feature map, which has `side / stride + offset` cells.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Side {
    /// Which side of the picture it follows, as an index into a [`Size`].
    pub direction: usize,
    pub stride: i64,
    /// It is 0 unless a window without enough padding has trimmed the map.
    pub offset: i64,
}

/// What an axis runs over.
#[derive(Clone, PartialEq)]
pub(super) enum Extent {
    /// The same number for every picture.
    Fixed(i64),
    Side(Side),
    /// Several axes that were reshaped into one, from the outermost on.
    Product(Vec<Extent>),
    /// The axes of several tensors, one after another.
    Sum(Vec<Extent>),
}

/// Where an element of a tensor lies in the picture.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// All of its index but the cell, such as its head, anchor and coordinate. The lanes are
    /// numbered alike at every size.
    pub lane: u32,
    /// The row and the column of its cell.
    pub cell: [u32; 2],
    /// The side of that cell in pixels, or 0 if the element has no cell.
    pub stride: u32,
}

impl Extent {
    pub(super) fn product(mut factors: Vec<Self>) -> Self {
        match factors.len() {
            0 => Self::Fixed(1),
            1 => factors.remove(0),
            _ => Self::Product(factors),
        }
    }

    /// Its length for a picture of this size, or `None` if that is below 1 or does not fit `i32`.
    pub(super) fn at(&self, size: Size) -> Option<i64> {
        let length = match self {
            Self::Fixed(length) => *length,
            Self::Side(side) => size[side.direction] / side.stride + side.offset,
            Self::Product(all) => {
                all.iter().try_fold(1, |n, it| Some(n * it.at(size)?).filter(fits))?
            }
            Self::Sum(all) => all.iter().map(|part| part.at(size)).sum::<Option<_>>()?,
        };
        Some(length).filter(fits)
    }

    /// The sides of feature maps that it is made from.
    pub(super) fn sides(&self) -> Vec<Side> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Side(side) => vec![*side],
            Self::Product(all) | Self::Sum(all) => all.iter().flat_map(Self::sides).collect(),
        }
    }

    /// Whether it depends on the picture's size.
    pub(super) fn varies(&self) -> bool {
        !matches!(self, Self::Fixed(_))
    }

    /// The place of each of its elements in order. The caller has checked that there are few enough.
    pub(super) fn places(&self, size: Size) -> Option<Vec<Place>> {
        let each = 0..self.at(size)? as u32;
        let lanes = |places: &[Place]| places.last().map_or(0, |last| last.lane + 1);
        match self {
            Self::Fixed(_) => Some(each.map(|lane| Place { lane, ..Place::default() }).collect()),
            Self::Side(side) => {
                let place = |index| {
                    let mut place = Place { stride: side.stride as u32, ..Place::default() };
                    place.cell[side.direction] = index;
                    place
                };
                Some(each.map(place).collect())
            }
            Self::Product(factors) => factors.iter().try_fold(vec![Place::default()], |all, it| {
                let inner = it.places(size)?;
                let join = |outer: &Place, place: &Place| Place {
                    lane: outer.lane * lanes(&inner) + place.lane,
                    cell: [0, 1].map(|direction| outer.cell[direction] + place.cell[direction]),
                    stride: outer.stride.max(place.stride),
                };
                Some(all.iter().flat_map(|outer| inner.iter().map(|it| join(outer, it))).collect())
            }),
            Self::Sum(parts) => parts.iter().try_fold(Vec::new(), |mut all, part| {
                let first = lanes(&all);
                let places = part.places(size)?.into_iter();
                all.extend(places.map(|place| Place { lane: first + place.lane, ..place }));
                Some(all)
            }),
        }
    }
}

fn fits(length: &i64) -> bool {
    (1..=i32::MAX.into()).contains(length)
}

/// The axes that a reshape makes of `axes`, given the lengths that they have at the size `old`.
///
/// A reshape keeps the elements' order, so each new axis takes the next few factors. It is `None` if
/// a factor that varies would be cut in two, since one size does not show how the parts would grow.
pub(super) fn regroup(axes: &[Extent], lengths: &[i64], old: Size) -> Option<Vec<Extent>> {
    let factors = axes.iter().flat_map(|axis| match axis {
        Extent::Product(factors) => &factors[..],
        other => std::slice::from_ref(other),
    });
    // The outermost factor is on top, and fixed neighbours are merged.
    let mut stack = Vec::new();
    for factor in factors.rev() {
        match (factor, stack.last_mut()) {
            (Extent::Fixed(1), _) => {}
            (Extent::Fixed(n), Some(Extent::Fixed(inner))) => *inner = inner.checked_mul(*n)?,
            _ => stack.push(factor.clone()),
        }
    }
    let mut take = |mut length: i64| {
        let mut taken = Vec::new();
        while length > 1 {
            let mut factor = stack.pop()?;
            if let Extent::Fixed(whole) = factor
                && whole > length
                && whole % length == 0
            {
                stack.push(Extent::Fixed(whole / length));
                factor = Extent::Fixed(length);
            }
            length /= factor.at(old).filter(|part| length % part == 0)?;
            taken.push(factor);
        }
        Some(Extent::product(taken))
    };
    let regrouped = lengths.iter().map(|&length| take(length)).collect();
    stack.is_empty().then_some(regrouped)?
}
