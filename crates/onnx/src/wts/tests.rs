//! Files as tensorrtx's scripts write them, as editors save them, and damaged.

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;

const CLEAN: &str = "3\nfc.weight 2  3f800000 c0000000\n层.bias 1 3f000000\nempty 0 \n";

fn decode(bytes: &[u8]) -> Result<Wts> {
    Wts::decode(bytes, "w.wts".as_ref())
}

#[test]
fn every_way_to_save_it_gives_the_same_weights() {
    let mut expected = Wts::new();
    expected.insert("fc.weight", [1.0, -2.0]).insert("层.bias", [0.5]).insert("empty", []);
    let utf16 = "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes);
    assert_eq!(decode(&Vec::from_iter(utf16)).unwrap(), expected);
    for text in [
        CLEAN.into(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', " \t\n\n"),
        CLEAN.replace(' ', "\t"),
        CLEAN.replace(" 3f", " 0x3F"),
        CLEAN.trim_end().into(),
    ] {
        assert_eq!(text.parse::<Wts>().unwrap(), expected, "{text:?}");
    }
}

#[test]
fn damage_is_named_with_its_line() {
    for (text, says) in [
        ("", "line 1, it ends before the number of tensors"),
        ("PK\x03\x04", r#"it has "PK\u{3}\u{4}" in place of the number of tensors"#),
        ("2\r\na 1 3f800000\r\n", "line 2, it ends before the name of tensor 2 of 2"),
        ("1\na 1 3f800000\nb 0\n", "line 3, it goes on after the 1 tensors"),
        ("2\na 0\n\na 0\n", r#"line 4, "a" comes a second time"#),
        ("2\na 1 3f800000 00000000 00000000\n", r#""a" has more than its 1 values"#),
        ("2\na 2 3f800000\nb 0\n", r#"line 3, it has "b" in place of value 2 of 2 in "a""#),
        ("1\na 1 3f80", r#"it has "3f80" in place of value 1 of 1"#),
        ("1\na 1 1.250000", r#"it has "1.250000" in place of value 1"#),
        ("1\na 99999999999999 3f800000", "it ends before value 2 of 99999999999999"),
    ] {
        let error = decode(text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("w.wts is not") && error.contains(says), "{error}");
    }
    assert!(matches!(Wts::decode(io::repeat(0), "zeros".as_ref()), Err(Error::Wts { .. })));
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(Wts::read(folder.path()), Err(Error::Read { .. })));
}

#[test]
fn any_weights_come_back_bit_for_bit_and_no_cut_goes_unnoticed() {
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..200 {
        let lengths =
            Vec::from_iter((0..random.random_range(1..5)).map(|_| random.random_range(1..600)));
        let bits = |&length| Vec::<u32>::from_iter((0..length).map(|_| random.random()));
        let tensors = Vec::from_iter(lengths.iter().map(bits));
        let mut text = tensors.len().to_string();
        for (index, bits) in tensors.iter().enumerate() {
            text += &format!("\nlayer.{index} {}", bits.len());
            text.extend(bits.iter().map(|bits| format!(" {bits:08x}")));
        }
        let read: Wts = text.parse().unwrap();
        assert!(read.iter().map(|(_, values)| bytemuck::cast_slice::<_, u32>(values)).eq(&tensors));

        let at = random.random_range(0..text.len());
        assert!(text[..at].parse::<Wts>().is_err(), "{:?}", &text[..at]);
        // One wrong byte may change a name or a value, but never how many values there are.
        let mut damaged = text.into_bytes();
        damaged[at] = random.random();
        if let Ok(read) = decode(&damaged) {
            assert_eq!(
                read.iter().map(|it| it.1.len()).sum::<usize>(),
                lengths.iter().sum::<usize>()
            );
        }
    }
}
