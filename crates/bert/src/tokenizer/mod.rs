//! Turning text into tokens, with a `tokenizer.json` or with BERT's `vocab.txt`.

mod options;
mod plain;

use std::{fmt::Display, ops::Range, path::Path};

use options::Options;
use tokenizers::{
    Encoding, ModelWrapper, NormalizerWrapper,
    models::wordpiece::WordPiece,
    normalizers::{self, Lowercase},
};

use crate::{
    Error, Result,
    checkpoint::Outline,
    encoder::batch::Sequence,
    files::{self, Source, limits},
    service::Truncation,
};

/// A model's tokenizer. It never pads or truncates by itself, since the tasks and batches do.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The special tokens around one text and around two, with one token in each text's place.
    templates: [Encoding; 2],
    /// Whether a text that is too long loses its start, and not its end.
    cuts_start: bool,
    /// The token that fills out a batch.
    pub padding: u32,
}

impl Tokenizer {
    /// Reads a `tokenizer.json` or a `vocab.txt`, with the configuration beside it.
    pub fn of_file(file: &Path, model: &Outline) -> Result<Self> {
        Self::read(file, &Options::read(&Source::beside(file), model)?)
    }

    /// Reads the tokenizer that is among a model's files.
    pub fn of_model(source: &Source, model: &Outline) -> Result<Self> {
        // The options are fetched first, so that a cache that has the tokenizer has them too.
        let options = Options::read(source, model)?;
        if let Some(file) = source.get("tokenizer.json")? {
            return Self::read(&file, &options);
        }
        let file = source.get_for_sure("vocab.txt")?.ok_or_else(|| {
            Error::invalid_model(
                format_args!("{source} has no tokenizer.json or vocab.txt"),
                "name the original model with `ModelOptions::model`, or its tokenizer with \
                 `ModelOptions::tokenizer`",
            )
        })?;
        // A vocabulary is only part of a tokenizer, so a cache must know if there is a configuration.
        source.get_for_sure("tokenizer_config.json")?;
        Self::read(&file, &options)
    }

    fn read(path: &Path, options: &Options) -> Result<Self> {
        Self::parse(&files::read_text(path, limits::TOKENIZER)?, options).map_err(|error| {
            Error::invalid_model(
                format_args!("{} is not a tokenizer: {error}", path.display()),
                "give a tokenizer.json, or BERT's vocab.txt with one token on each line",
            )
        })
    }

    fn parse(text: &str, options: &Options) -> tokenizers::Result<Self> {
        let mut inner;
        if text.trim_start().starts_with('{') {
            inner = text.parse()?;
            options.apply(&mut inner)?;
        } else {
            let vocabulary = WordPiece::read_bytes(text.trim_end().as_bytes())?;
            inner = tokenizers::Tokenizer::new(WordPiece::builder().vocab(vocabulary).build()?);
            options.apply_to_vocabulary(&mut inner)?;
        }
        let cuts_start = options.cuts_start(&inner);
        // The file may ask for padding and truncation, but this crate makes its own batches.
        inner.with_padding(None).with_truncation(None)?;
        let one =
            || Encoding::from_tokens(vec![tokenizers::Token::new(0, String::new(), (0, 0))], 0);
        let templates =
            [inner.post_process(one(), None, true)?, inner.post_process(one(), Some(one()), true)?];
        let padding = ["[PAD]", "<pad>"].into_iter().find_map(|token| inner.token_to_id(token));
        Ok(Self { inner, templates, cuts_start, padding: padding.unwrap_or(0) })
    }

    /// Makes lowering the case its first step. Unlike BERT's own lowering, this keeps accents.
    pub fn lower_case(&mut self) -> Result<()> {
        let mut steps = normalizers_of(&self.inner);
        if !steps.iter().any(|step| matches!(step, NormalizerWrapper::Lowercase(_))) {
            steps.insert(0, Lowercase.into());
        }
        self.inner
            .with_normalizer(Some(normalizers::Sequence::new(steps)))
            .map(drop)
            .map_err(failure)
    }

    /// Which of a text's `count` tokens are kept, if there is `room` for only so many.
    pub fn kept(&self, count: usize, room: usize, truncation: Truncation) -> Result<Range<usize>> {
        let lost = count.saturating_sub(room);
        match truncation {
            Truncation::Refuse if lost > 0 => Err(Error::input(
                format_args!("a text has {count} tokens, and the model has room for {room}"),
                "split it, or allow truncation",
            )),
            Truncation::Start => Ok(lost..count),
            Truncation::Usual if self.cuts_start => Ok(lost..count),
            _ => Ok(0..count - lost),
        }
    }

    /// Whether the token with this `id` is a later part of a word, by the rule of the `transformers`
    /// pipeline. It was made from these `bytes` of `text`.
    pub fn continues_word(&self, id: u32, text: &str, bytes: Range<usize>) -> bool {
        let token = self.inner.id_to_token(id).unwrap_or_default();
        match self.inner.get_model() {
            // Such a token has `##` before its text.
            ModelWrapper::WordPiece(words) => {
                token != words.unk_token && token.chars().count() != text[bytes].chars().count()
            }
            _ => {
                let (before, after) = text.split_at(bytes.start);
                token != "<unk>"
                    && !(before.is_empty() || before.ends_with(' ') || after.starts_with(' '))
            }
        }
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

    /// The same as [`Self::encode`], but quicker, since it gives only the ids.
    pub fn encode_ids(&self, texts: Vec<&str>) -> Result<Vec<Vec<u32>>> {
        plain::encode_ids(&self.inner, texts).map_err(failure)
    }

    /// One text's tokens, with the special ones around them if `has_specials`.
    pub fn encode_whole(&self, text: &str, has_specials: bool) -> Result<Encoding> {
        self.inner.encode(text, has_specials).map_err(failure)
    }

    /// The text's own tokens in a whole sequence, which must be one that this tokenizer can make.
    ///
    /// The special tokens are the only sign that the ids are not another tokenizer's.
    pub fn strip<'a>(&self, ids: &'a [u32]) -> Result<&'a [u32]> {
        let (empty, start) = self.join(&[&[]]);
        let (before, after) = empty.ids.split_at(start);
        let refuse = |cause| {
            let help = "send the text; in LangChain, set check_embedding_ctx_length=False";
            Error::input(format_args!("the tokens are not this model's: {cause}"), help)
        };
        if let Some(id) = ids.iter().find(|id| self.inner.id_to_token(**id).is_none()) {
            return Err(refuse(format!("it has no token {id}")));
        }
        let own = ids.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        own.ok_or_else(|| refuse(format!("they must start with {before:?} and end with {after:?}")))
    }

    /// How many special tokens go around this many texts.
    pub fn specials(&self, texts: usize) -> usize {
        self.templates[texts - 1].len() - texts
    }

    /// Puts the special tokens around one text or two, and says where the last text starts.
    pub fn join(&self, texts: &[&[u32]]) -> (Sequence, usize) {
        let template = &self.templates[texts.len() - 1];
        let mut sequence = Sequence::default();
        let mut texts = texts.iter();
        let mut start = 0;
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

/// The steps of a tokenizer's normaliser.
fn normalizers_of(tokenizer: &tokenizers::Tokenizer) -> Vec<NormalizerWrapper> {
    match tokenizer.get_normalizer().cloned() {
        Some(NormalizerWrapper::Sequence(steps)) => steps.into_iter().collect(),
        step => Vec::from_iter(step),
    }
}

fn failure(reason: impl Display) -> Error {
    Error::invalid_model(
        format_args!("the tokenizer failed: {reason}"),
        "use the model's own tokenizer",
    )
}
