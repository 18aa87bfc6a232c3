//! The GPU's JPEG decoder. Here a double runs its kernels on the CPU, and `gpu::speed` runs the same
//! checks on a GPU.

use std::fs;

use libjpeg_turbo_rs::{Encoder, HuffmanTableDef, PixelFormat, Subsampling, decompress_to};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use trt::Device;
use yolo_infer::media::{
    jpeg::{Decoder, Jpeg},
    memory::FrameMemory,
};

use crate::{
    support::{Outcome, doubles, need, tests},
    yolo::demo_jpeg,
};

tests! {
    the_kernels_give_libjpeg_turbos_pixels,
    the_kernels_refuse_damage_and_show_no_other_picture,
    the_kernels_decode_real_photos;
    children: check_pixels, check_damage, check_some_photos
}

fn the_kernels_give_libjpeg_turbos_pixels() -> Outcome {
    doubles::with_jpeg_kernels().child("check_pixels").exits(0);
    Ok(())
}

fn the_kernels_refuse_damage_and_show_no_other_picture() -> Outcome {
    doubles::with_jpeg_kernels().child("check_damage").exits(0);
    Ok(())
}

fn the_kernels_decode_real_photos() -> Outcome {
    need::data("coco/images")?;
    doubles::with_jpeg_kernels().child("check_some_photos").exits(0);
    Ok(())
}

/// The pixels of each file, or `None` if it is not plain or the kernels refuse it.
fn decode(decoder: &mut Decoder, files: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
    let all = Vec::from_iter(files.iter().map(|file| Jpeg::new(file.clone().into()).ok()));
    let plain = Vec::from_iter(all.iter().flatten());
    let mut verdicts = decoder.decode(&plain).unwrap().into_iter().enumerate();
    let memory = FrameMemory::default();
    let pixels = |file: &Option<Jpeg>| {
        let (index, is_decoded) = file.as_ref().and_then(|_| verdicts.next())?;
        is_decoded.then(|| decoder.download(&[index], &memory).unwrap()[0].to_vec())
    };
    all.iter().map(pixels).collect()
}

fn expected(file: &[u8]) -> Option<Vec<u8>> {
    decompress_to(file, PixelFormat::Rgb).ok().map(|picture| picture.data)
}

fn assert_exact(files: &[Vec<u8>]) {
    let mut decoder = Decoder::new(&Device::new(0).unwrap()).unwrap();
    for (number, (ours, file)) in decode(&mut decoder, files).iter().zip(files).enumerate() {
        assert!(ours.is_some(), "file {number} was refused");
        assert!(*ours == expected(file), "file {number} differs");
        let on_cpu =
            Jpeg::new(file.clone().into()).ok().unwrap().decode_on_cpu(&Default::default());
        assert!(*ours == Some(on_cpu.unwrap().to_vec()), "file {number} differs on the CPU");
    }
}

/// A file of a random size and quality, that is flat in its upper part and noisy below. `kind` chooses
/// its subsampling, its restart interval and its Huffman tables.
fn random_file(rng: &mut SmallRng, kind: usize, most_side: usize) -> Vec<u8> {
    let [width, height] = [(); 2].map(|()| rng.random_range(32..=most_side));
    let flat = rng.random_range(0..3 * width * height);
    let noise = [4, 40, 255][rng.random_range(0..3)];
    let sample = |at: usize| match at < flat {
        true => 200,
        false => {
            (((at / 3 % width) * (1 + at % 3)) as u8).wrapping_add(rng.random_range(0..=noise))
        }
    };
    let pixels = Vec::from_iter((0..3 * width * height).map(sample));
    let samplings = [Subsampling::S444, Subsampling::S420, Subsampling::S422, Subsampling::S440];
    let encoder = match samplings.get(kind % 5) {
        Some(&sampling) => {
            Encoder::new(&pixels, width, height, PixelFormat::Rgb).subsampling(sampling)
        }
        None => Encoder::new(&pixels[..width * height], width, height, PixelFormat::Grayscale)
            .subsampling(Subsampling::S444),
    };
    let encoder = encoder.quality([30, 75, 95, 100][rng.random_range(0..4)]);
    let encoder = encoder.restart_blocks([0, 1, 37][kind / 5 % 3]);
    encoder.optimize_huffman(kind / 15 % 2 == 1).encode().unwrap()
}

/// A file whose components all have the same tables, so that a walk cannot tell their blocks apart.
/// Every AC code has 12 bits, which is too long for one look-up and slow to fall into step.
fn file_with_one_table(rng: &mut SmallRng) -> Vec<u8> {
    let table = |len: usize, values: Vec<u8>| {
        let mut bits = [0; 17];
        bits[len] = values.len() as u8;
        HuffmanTableDef { bits, values }
    };
    let is_ac = |symbol: &u8| matches!(symbol, 0 | 0xf0) || (1..=10).contains(&(symbol & 15));
    let pixels = Vec::from_iter((0..3 * 99 * 77).map(|_| rng.random_range(100..140)));
    let mut encoder = Encoder::new(&pixels, 99, 77, PixelFormat::Rgb);
    for index in 0..2 {
        encoder = encoder.huffman_dc_table(index, table(4, (0..12).collect()));
        encoder = encoder.huffman_ac_table(index, table(12, (0..=255).filter(is_ac).collect()));
    }
    encoder.encode().unwrap()
}

pub fn check_pixels() -> Outcome {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut files = Vec::from_iter((0..30).map(|kind| random_file(&mut rng, kind, 260)));
    files.extend([file_with_one_table(&mut rng), demo_jpeg()]);
    assert_exact(&files);
    Ok(())
}

fn check_some_photos() -> Outcome {
    check_photos(4)
}

/// Checks the first `count` COCO photos, and two with another subsampling.
pub fn check_photos(count: usize) -> Outcome {
    let photos = fs::read_dir(need::data("coco/images")?).unwrap().map(|it| it.unwrap().path());
    let others = [need::data("images/bus.jpg")?, need::data("images/zidane.jpg")?];
    assert_exact(&Vec::from_iter(photos.take(count).chain(others).map(|it| fs::read(it).unwrap())));
    Ok(())
}

pub fn check_damage() -> Outcome {
    let mut rng = SmallRng::seed_from_u64(2);
    let mut decoder = Decoder::new(&Device::new(0).unwrap()).unwrap();
    let whole = Vec::from_iter((0..30).map(|kind| random_file(&mut rng, kind, 100)));
    let codes = |file: &[u8]| {
        file.windows(2).rposition(|pair| pair == [0xff, 0xda]).unwrap() + 14..file.len() - 2
    };

    // The last byte of a file's codes is needed, let alone more of them.
    for most_lost in [1, 1000] {
        let cut = |file: &Vec<u8>| {
            let lost = rng.random_range(1..=most_lost.min(codes(file).len()));
            [&file[..file.len() - 2 - lost], b"\xff\xd9"].concat()
        };
        let cut = Vec::from_iter(whole.iter().map(cut));
        assert!(decode(&mut decoder, &cut).iter().all(Option::is_none));
    }

    // Damage may leave the codes valid. The pixels must then depend on that file alone, and not on
    // what the memory held or on the files beside it.
    let mut files = whole.clone();
    for file in whole.iter().cycle().take(60) {
        let mut file = file.clone();
        let at = rng.random_range(codes(&file));
        match rng.random_range(0..4) {
            0 => file[at] ^= 1 << rng.random_range(0..8),
            1 => drop(file.splice(at..at, [rng.random(); 3])),
            2 => drop(file.remove(at)),
            _ => {
                let in_headers = rng.random_range(..codes(&file).start);
                file[in_headers] = rng.random();
            }
        }
        files.insert(rng.random_range(0..=files.len()), file);
    }
    let first = decode(&mut decoder, &files);
    let decoded = first.iter().flatten().count();
    assert!((40..80).contains(&decoded), "{decoded} were decoded");
    for (file, pixels) in files.iter().zip(&first).filter(|(file, _)| whole.contains(file)) {
        assert!(*pixels == expected(file));
    }
    files.reverse();
    assert!(decode(&mut decoder, &files).iter().rev().eq(&first));
    Ok(())
}
