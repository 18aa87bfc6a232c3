//! From a mask's pixels to a polygon.
//!
//! This is Suzuki and Abe's following of outermost borders (1985), with the starting points and the
//! order of OpenCV's `findContours`, on which the label files of Ultralytics and YOLOv5 depend.

/// A pixel's column and row.
type Point = [u32; 2];

#[derive(Clone, Copy, PartialEq)]
enum Pixel {
    Clear,
    Set,
    /// It is on a border that has been followed.
    Border,
    /// The same, with the outside to its right.
    Exit,
}

/// The outer border of each piece, whose pixels may touch at corners. A piece in another's hole has
/// none. Each border has only the ends of its straight runs, and the lowest piece comes first.
pub(super) fn trace(
    width: usize,
    height: usize,
    is_set: impl Fn(u32, u32) -> bool,
) -> Vec<Vec<Point>> {
    // A clear frame around the pixels spares every check of the edges.
    let stride = width + 2;
    let mut pixels = vec![Pixel::Clear; stride * (height + 2)];
    for (y, row) in pixels.chunks_exact_mut(stride).skip(1).take(height).enumerate() {
        for (x, pixel) in row[1..=width].iter_mut().enumerate() {
            if is_set(x as u32, y as u32) {
                *pixel = Pixel::Set;
            }
        }
    }
    let mut pieces = Vec::new();
    let mut is_inside = false;
    for at in 1..pixels.len() {
        if pixels[at] == Pixel::Set && pixels[at - 1] == Pixel::Clear && !is_inside {
            pieces.push(follow(&mut pixels, stride, at));
        }
        match pixels[at] {
            Pixel::Border => is_inside = true,
            Pixel::Exit => is_inside = false,
            _ => {}
        }
    }
    pieces.reverse();
    pieces
}

/// Goes once around the piece whose first pixel is `start`, down its left side first.
fn follow(pixels: &mut [Pixel], stride: usize, start: usize) -> Vec<Point> {
    // The eight directions go anticlockwise from the right.
    let row = stride as isize;
    let steps = [1, 1 - row, -row, -1 - row, -1, row - 1, row, row + 1];
    let towards = |at: usize, direction: usize| at.wrapping_add_signed(steps[direction % 8]);
    let point = |at: usize| [(at % stride - 1) as u32, (at / stride - 1) as u32];
    let leads_on = |pixels: &[Pixel], at, way| pixels[towards(at, way)] != Pixel::Clear;
    let Some(mut back) = (5..12).rev().map(|way| way % 8).find(|way| leads_on(pixels, start, *way))
    else {
        pixels[start] = Pixel::Exit;
        return vec![point(start)];
    };
    let last = towards(start, back);
    let mut points = Vec::new();
    let mut at = start;
    loop {
        let way = (back + 1..).find(|way| leads_on(pixels, at, *way)).expect("it came from one");
        if way > 8 {
            pixels[at] = Pixel::Exit;
        } else if pixels[at] == Pixel::Set {
            pixels[at] = Pixel::Border;
        }
        if way != back + 4 {
            points.push(point(at));
        }
        let next = towards(at, way);
        if at == last && next == start {
            return points;
        }
        (at, back) = (next, (way + 4) % 8);
    }
}

/// One polygon from several. It goes from each piece to the next between their nearest points, and
/// comes back the same way.
pub(super) fn join(pieces: &[Vec<Point>]) -> Vec<Point> {
    if let [] | [_] = pieces {
        return pieces.concat();
    }
    let links = Vec::from_iter(pieces.windows(2).map(|pair| nearest(&pair[0], &pair[1])));
    let (mut there, mut back) = (Vec::new(), Vec::new());
    for (index, piece) in pieces.iter().enumerate() {
        let entry = index.checked_sub(1).map(|before| links[before].1);
        let exit = links.get(index).map(|link| link.0);
        let first = entry.or(exit).expect("there are several");
        let ring = Vec::from_iter(piece.iter().cycle().skip(first).take(piece.len() + 1).copied());
        match entry.and(exit).map(|exit| (exit + piece.len() - first) % piece.len()) {
            Some(turn) => {
                there.extend(&ring[..=turn]);
                back.push(ring[turn..].to_vec());
            }
            None => there.extend(ring),
        }
    }
    there.extend(back.into_iter().rev().flatten());
    there
}

/// The indices of the two points that are nearest to each other.
fn nearest(a: &[Point], b: &[Point]) -> (usize, usize) {
    let distance = |&(i, j): &(usize, usize)| -> u64 {
        (0..2).map(|axis| u64::from(a[i][axis].abs_diff(b[j][axis])).pow(2)).sum()
    };
    let pairs = (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j)));
    pairs.min_by_key(distance).expect("a piece has a point")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(rows: &[&str]) -> Vec<Vec<Point>> {
        let is_set = |x, y| rows[y as usize].as_bytes()[x as usize] == b'#';
        trace(rows[0].len(), rows.len(), is_set)
    }

    #[test]
    fn a_piece_in_a_hole_has_no_border() {
        let found = pieces(&["#####.#", "#...#..", "#.#.#..", "#...#.#", "#####.#"]);
        let ring = vec![[0, 0], [0, 4], [4, 4], [4, 0]];
        assert_eq!(found, [vec![[6, 3], [6, 4]], vec![[6, 0]], ring]);
    }

    #[test]
    fn noise_gives_what_opencv_gives() {
        // The sum of (i + 1) x coordinate i, over the points of cv2.findContours on the same pixels.
        for (share, expected) in [(60, 24_520_741_u64), (110, 53_588_685), (160, 2_426_936)] {
            let is_set = |x: u32, y: u32| {
                let at = y * 61 + x;
                at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 24 < share
            };
            let numbers = trace(61, 47, is_set).concat().into_flattened();
            let sum: u64 = numbers.iter().zip(1..).map(|(at, i)| u64::from(*at) * i).sum();
            assert_eq!(sum, expected, "{share}");
        }
    }

    #[test]
    fn joining_adds_no_area() {
        let found =
            pieces(&["##......", "##..###.", "....###.", "....###.", "##......", "##......"]);
        let twice_area = |points: &[Point]| -> i64 {
            let edges = points.iter().zip(points.iter().cycle().skip(1));
            edges.map(|(a, b)| i64::from(a[1] * b[0]) - i64::from(a[0] * b[1])).sum()
        };
        let joined = join(&found);
        assert_eq!((found.len(), twice_area(&joined)), (3, 2 * (1 + 4 + 1)));
        assert!(found.concat().iter().all(|point| joined.contains(point)));
    }
}
