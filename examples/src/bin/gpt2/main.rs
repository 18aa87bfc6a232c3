//! Continues a text with GPT-2, always taking the likeliest token, on a GPU or the CPU.
//!
//!     cargo run --release -p examples --bin gpt2 -- "The bridge was built" --tokens 40
//!
//! The key/value cache never leaves the GPU: a step copies one token there, and its logits back.

mod graph;

use std::{
    error::Error,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use clap::Parser;
use graph::Config;
use tokenizers::Tokenizer;
use trt::{Flavor, Input, Onnx, Session, SessionOptions, ndarray::Ix2};
use trt_fetch::HubModel;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The most that one ONNX model holds, which is enough for GPT-2 and GPT-2 Medium.
const LARGEST_FILE: u64 = 2_000_000_000;

/// Continue a text with GPT-2
#[derive(Parser)]
struct Args {
    /// The text to continue
    #[arg(required_unless_present = "export")]
    prompt: Option<String>,

    /// The most tokens to add
    #[arg(long, default_value_t = 40)]
    tokens: usize,

    /// A Hugging Face name, or a folder
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,

    /// Only write the network of one step as an ONNX file, for `trt build` or `trt bench`
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    export: Option<PathBuf>,
}

fn run(args: Args) -> Result<()> {
    let files = Files::open(&args.model)?;
    let config = Config::parse(&files.text("config.json")?)?;
    let network = || graph::step(&config, &files.read("model.safetensors")?);
    if let Some(path) = args.export {
        let model = network()?;
        let written = File::create_new(&path).and_then(|mut it| it.write_all(model.as_bytes()));
        let help = "help: name a new file, in a folder that exists";
        return Ok(written.map_err(|it| format!("cannot write {}: {it}\n{help}", path.display()))?);
    }

    let mut tokenizer = Tokenizer::from_bytes(files.text("tokenizer.json")?).map_err(|error| {
        format!("cannot read tokenizer.json: {error}\nhelp: download or save it again")
    })?;
    tokenizer.with_padding(None).with_truncation(None)?;
    let mut tokens = tokenizer.encode(args.prompt.unwrap_or_default(), true)?.get_ids().to_vec();
    config.check(&tokens, args.tokens)?;

    let mut session = open(&network()?, &config)?;
    for &token in &tokens[..tokens.len() - 1] {
        step(&mut session, token)?;
    }
    let mut times = Vec::new();
    while times.len() < args.tokens {
        let token = step(&mut session, tokens[tokens.len() - 1])?;
        times.push(Instant::now());
        tokens.push(token);
        if Some(token) == config.eos_token_id {
            break;
        }
    }
    println!("{}", tokenizer.decode(&tokens, true)?);
    if let [first, .., last] = times[..] {
        let rate = (times.len() - 1) as f64 / (last - first).as_secs_f64();
        eprintln!("{} tokens, at {rate:.1} a second after the first", times.len());
    }
    Ok(())
}

/// A session at the start of a text. The first one builds a plan, and later ones find it cached.
fn open(model: &Onnx, config: &Config) -> Result<Session> {
    // TF32 would round the logits enough to swap two tokens that are almost equally likely.
    // TensorRT-RTX cannot turn it off, but does not use it for a single row.
    let is_rtx = trt::release().is_ok_and(|release| release.flavor == Flavor::Rtx);
    let mut session = SessionOptions::new()
        .open_onnx_with(model, |builder| Ok::<_, trt::Error>((builder.tf32(is_rtx), None)))?;
    if let Some(reason) = session.fallback_reason() {
        eprintln!("running on the CPU, because {reason}");
    }
    // From here on, each of these inputs is the last run's output.
    let shape = config.cache_shape();
    let empty = vec![0.0_f32; shape.iter().product()];
    for cache in config.caches() {
        session.carry(&graph::next(&cache), &cache, Input::slice(&empty, &shape)?)?;
    }
    session.carry(&graph::next("position"), "position", Input::slice(&[0_i32], &[1])?)?;
    Ok(session)
}

/// Feeds the model one token, and returns the one that is likeliest to follow it.
fn step(session: &mut Session, token: u32) -> Result<u32> {
    let token = [i32::try_from(token)?];
    let outputs = session.run([("token", Input::slice(&token, &[1])?)])?;
    let logits = outputs.get::<f32, Ix2>("logits")?;
    let mut best = (0, f32::NEG_INFINITY);
    for (token, &logit) in (0..).zip(logits.as_slice().expect("outputs are dense")) {
        if logit.is_nan() {
            return Err("the model's logits are not numbers\nhelp: check its weights".into());
        } else if logit > best.1 {
            best = (token, logit);
        }
    }
    Ok(best.0)
}

/// Where the model's files are.
enum Files {
    Folder(PathBuf),
    Hub(Box<HubModel>),
}

impl Files {
    fn open(model: &str) -> Result<Self> {
        let folder = PathBuf::from(model);
        if folder.is_dir() || !HubModel::is_name(model) {
            return Ok(Self::Folder(folder));
        }
        Ok(Self::Hub(HubModel::open(model, "main")?.into()))
    }

    /// A file as text, with or without a byte order mark.
    fn text(&self, file: &str) -> Result<String> {
        Ok(io::read_to_string(trt_io::decode_text(&*self.read(file)?))?)
    }

    fn read(&self, file: &str) -> Result<Vec<u8>> {
        let help = "help: give a model that transformers has saved with `save_pretrained`";
        let path = match self {
            Self::Folder(folder) => folder.join(file),
            Self::Hub(model) => model
                .get(file, LARGEST_FILE, |_| {})?
                .ok_or_else(|| format!("{} has no {file}\n{help}", model.name()))?,
        };
        let unreadable = |error| format!("cannot read {}: {error}\n{help}", path.display());
        if fs::metadata(&path).map_err(unreadable)?.len() > LARGEST_FILE {
            let path = path.display();
            return Err(format!("{path} is over 2 GB\nhelp: use GPT-2 or GPT-2 Medium").into());
        }
        Ok(fs::read(&path).map_err(unreadable)?)
    }
}

fn main() -> ExitCode {
    run(Args::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
