//! A tokenizer, from `tokenizer.json` or from BERT's `vocab.txt`.

use std::{fmt::Display, path::Path};

use serde::Deserialize;
use tokenizers::{
    AddedToken, Encoding, models::wordpiece::WordPiece, normalizers::BertNormalizer,
    pre_tokenizers::bert::BertPreTokenizer, processors::bert::BertProcessing,
};

use crate::{
    failure::{Failure, Result},
    files::{self, Source},
    model::batch::Sequence,
};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The special tokens around one text and around two, with one token in each text's place.
    templates: [Encoding; 2],
    pub padding: u32,
}

/// What `tokenizer_config.json` says about a `vocab.txt`.
#[derive(Deserialize, Default)]
struct Options {
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
    tokenize_chinese_chars: Option<bool>,
}

impl Tokenizer {
    /// The one that is `named`, or else the one among a model's files.
    pub fn find(named: Option<&Path>, model: &Source) -> Result<Self> {
        match named {
            Some(file) if file.is_file() => Self::read(file, &Source::beside(file)),
            Some(name) => Self::find(None, &Source::open(name, "main")?),
            None => match model.get("tokenizer.json")? {
                Some(file) => Self::read(&file, model),
                None => match model.get("vocab.txt")? {
                    Some(file) => Self::read(&file, model),
                    None => Err(Failure::new(
                        format_args!("{model} has no tokenizer.json or vocab.txt"),
                        "name the model's tokenizer with --tokenizer",
                    )),
                },
            },
        }
    }

    fn read(path: &Path, beside: &Source) -> Result<Self> {
        let text = files::read_text(path)?;
        let inner = if text.trim_start().starts_with('{') {
            text.parse()
        } else {
            word_piece(&text, &beside.json("tokenizer_config.json")?.unwrap_or_default())
        };
        inner.and_then(Self::new).map_err(|error| {
            Failure::new(
                format_args!("{} is not a tokenizer: {error}", path.display()),
                "give a tokenizer.json, or a vocab.txt with one token on each line",
            )
        })
    }

    fn new(mut inner: tokenizers::Tokenizer) -> tokenizers::Result<Self> {
        // A file may ask for both, but windows and batches are made here.
        inner.with_padding(None).with_truncation(None)?;
        let one =
            || Encoding::from_tokens(vec![tokenizers::Token::new(0, String::new(), (0, 0))], 0);
        let templates =
            [inner.post_process(one(), None, true)?, inner.post_process(one(), Some(one()), true)?];
        let padding = ["[PAD]", "<pad>"].into_iter().find_map(|token| inner.token_to_id(token));
        Ok(Self { inner, templates, padding: padding.unwrap_or(0) })
    }

    /// One more than the largest token.
    pub fn size(&self) -> usize {
        self.inner.get_vocab(true).into_values().max().map_or(0, |id| id as usize + 1)
    }

    /// One more than the largest token type.
    pub fn type_count(&self) -> usize {
        self.templates[1].get_type_ids().iter().max().map_or(0, |&kind| kind as usize + 1)
    }

    /// Each text's tokens, with no special ones, and with offsets in bytes. It uses every core.
    pub fn encode(&self, texts: Vec<&str>) -> Result<Vec<Encoding>> {
        self.inner.encode_batch(texts, false).map_err(failure)
    }

    /// How many special tokens go around this many texts.
    pub fn specials(&self, texts: usize) -> usize {
        self.templates[texts - 1].len() - texts
    }

    /// Puts the special tokens around one text or two, and says where the last text starts.
    pub fn join(&self, texts: &[&[u32]]) -> (Sequence, usize) {
        let template = &self.templates[texts.len() - 1];
        let (mut sequence, mut texts, mut start) = (Sequence::default(), texts.iter(), 0);
        for (at, &is_special) in template.get_special_tokens_mask().iter().enumerate() {
            match if is_special == 0 { texts.next() } else { None } {
                Some(text) => {
                    start = sequence.ids.len();
                    sequence.ids.extend(*text);
                }
                None => sequence.ids.push(template.get_ids()[at]),
            }
            sequence.types.resize(sequence.ids.len(), template.get_type_ids()[at]);
        }
        (sequence, start)
    }
}

fn word_piece(text: &str, options: &Options) -> tokenizers::Result<tokenizers::Tokenizer> {
    let vocabulary = WordPiece::read_bytes(text.trim_end().as_bytes())?;
    let special = |token: &str| match vocabulary.get(token) {
        Some(&id) => Ok((token.to_owned(), id)),
        None => Err(format!("it has no {token}")),
    };
    let (ends, _) = (BertProcessing::new(special("[SEP]")?, special("[CLS]")?), special("[UNK]")?);
    // A vocabulary that has no word with a capital is for text in lower case.
    let is_cased =
        vocabulary.keys().any(|token| token.starts_with(|c: char| c.is_ascii_uppercase()));
    let normalizer = BertNormalizer::new(
        true,
        options.tokenize_chinese_chars.unwrap_or(true),
        options.strip_accents,
        options.do_lower_case.unwrap_or(!is_cased),
    );
    let specials: Vec<_> = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        .into_iter()
        .filter(|token| vocabulary.contains_key(*token))
        .map(|token| AddedToken::from(token, true))
        .collect();
    let mut tokenizer = tokenizers::Tokenizer::new(WordPiece::builder().vocab(vocabulary).build()?);
    tokenizer.with_normalizer(Some(normalizer))?.with_pre_tokenizer(Some(BertPreTokenizer));
    tokenizer.with_post_processor(Some(ends)).add_special_tokens(specials)?;
    Ok(tokenizer)
}

fn failure(reason: impl Display) -> Failure {
    Failure::new(format_args!("the tokenizer failed: {reason}"), "use the model's own tokenizer")
}
