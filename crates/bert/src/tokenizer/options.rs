//! Applying `tokenizer_config.json` and the files beside it to a tokenizer, as `transformers` does.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::{
    AddedToken, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer,
    TruncationDirection,
    normalizers::BertNormalizer,
    pre_tokenizers::{
        bert::BertPreTokenizer,
        metaspace::{Metaspace, PrependScheme},
        sequence::Sequence,
        whitespace::WhitespaceSplit,
    },
    processors::bert::BertProcessing,
};

use crate::{Error, Result, checkpoint::Outline, files::Source};

/// The tokenizer classes that are BERT's under another name.
const BERT_CLASSES: &str = "Bert ConvBert DistilBert DPRContextEncoder DPRQuestionEncoder DPRReader \
                            Electra MobileBert SqueezeBert";
/// The model types that use BERT's tokenizer when no class is named.
const BERT_MODELS: &str =
    "bert convbert distilbert dpr electra ernie megatron-bert mobilebert nomic_bert squeezebert";
/// The classes that split text with Python code, in ways that their files do not describe.
const PYTHON_CLASSES: &str = "BertJapanese Bertweet Flaubert Phobert RoCBert RoFormer XLM";

/// BERT's special tokens, by their keys in a configuration.
const BERT_TOKENS: [(&str, &str); 5] = [
    ("pad_token", "[PAD]"),
    ("unk_token", "[UNK]"),
    ("cls_token", "[CLS]"),
    ("sep_token", "[SEP]"),
    ("mask_token", "[MASK]"),
];

/// `tokenizer_config.json`.
#[derive(Deserialize, Default)]
struct Config {
    tokenizer_class: Option<String>,
    auto_map: Option<Value>,
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
    tokenize_chinese_chars: Option<bool>,
    add_prefix_space: Option<bool>,
    split_special_tokens: Option<bool>,
    truncation_side: Option<String>,
    added_tokens_decoder: Option<BTreeMap<String, Value>>,
    /// The other keys, among which are the special tokens.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The family of a tokenizer's Python class, which decides what the configuration may change.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// The tokenizer is rebuilt from its vocabulary and the configuration.
    Bert,
    /// It has BERT's normaliser, and other special tokens.
    Mpnet,
    /// It keeps only SentencePiece's normaliser, and splits at any white space.
    XlmRoberta,
    /// It is what `tokenizer.json` says and no more.
    Generic,
    /// Any other class, whose `add_prefix_space` the configuration may set.
    Other,
    /// No file names the class.
    Unnamed,
}

/// What the files beside a tokenizer say about it.
pub struct Options {
    config: Config,
    has_config: bool,
    class: Class,
    /// The tokens that were added to the vocabulary, by their ids.
    added: BTreeMap<u32, AddedToken>,
    /// Whether the configuration says how each added token is matched, and so overrules
    /// `tokenizer.json`.
    describes_added: bool,
}

impl Options {
    pub fn read(source: &Source, model: &Outline) -> Result<Self> {
        let config: Option<Config> = source.json("tokenizer_config.json")?;
        let has_config = config.is_some();
        let mut config = config.unwrap_or_default();
        let class = class(&config, model).map_err(|name| {
            Error::unsupported(
                format_args!("{source} has a tokenizer of the class {name}, which needs Python"),
                "use a model whose tokenizer.json describes all of its tokenizer",
            )
        })?;

        let describes_added = config.added_tokens_decoder.is_some();
        let added = match config.added_tokens_decoder.take() {
            Some(tokens) => {
                let numbered =
                    |(id, json): (String, Value)| Some((id.parse().ok()?, token(&json, false)?));
                tokens.into_iter().map(numbered).collect::<Option<_>>().ok_or_else(|| {
                    let cause = format!("the added_tokens_decoder of {source} is damaged");
                    Error::invalid_model(cause, "get its tokenizer_config.json again")
                })?
            }
            // Older releases kept these two in files of their own.
            None => {
                let specials: Option<Map<_, _>> = source.json("special_tokens_map.json")?;
                config.rest.extend(specials.unwrap_or_default());
                let specials: Vec<_> = config.named_tokens().chain(config.extra_tokens()).collect();
                let numbered = |(content, id): (String, u32)| {
                    let is_special = specials.iter().any(|token| token.content == content);
                    (id, AddedToken::from(content, is_special))
                };
                let tokens: Option<BTreeMap<_, _>> = source.json("added_tokens.json")?;
                tokens.into_iter().flatten().map(numbered).collect()
            }
        };
        Ok(Self { config, has_config, class, added, describes_added })
    }

    /// Whether a text that is too long loses its start, and not its end.
    pub fn cuts_start(&self, tokenizer: &Tokenizer) -> bool {
        match &self.config.truncation_side {
            Some(side) => side == "left",
            None => tokenizer
                .get_truncation()
                .is_some_and(|saved| matches!(saved.direction, TruncationDirection::Left)),
        }
    }

    /// Completes a tokenizer that has only the words of a `vocab.txt`.
    pub fn apply_to_vocabulary(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        if !matches!(self.class, Class::Bert | Class::Unnamed) {
            return Err(
                "the model's tokenizer is not BERT's, so a vocabulary is not all of it".into()
            );
        }
        // With no configuration, a vocabulary that has a word with a capital is for cased text.
        let is_capital = |word: &String| word.starts_with(|c: char| c.is_ascii_uppercase());
        let is_cased = !self.has_config && tokenizer.get_vocab(false).keys().any(is_capital);
        self.make_bert(tokenizer, !is_cased)?;
        self.add_tokens(tokenizer)
    }

    /// Changes a tokenizer from a `tokenizer.json`, where the configuration overrules that file.
    pub fn apply(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        let is_word_piece = matches!(tokenizer.get_model(), ModelWrapper::WordPiece(_));
        let is_unigram = matches!(tokenizer.get_model(), ModelWrapper::Unigram(_));
        match (self.class, tokenizer.get_pre_tokenizer(), self.config.add_prefix_space) {
            _ if !self.has_config => {}
            (Class::Bert, ..) if is_word_piece => self.make_bert(tokenizer, true)?,
            (Class::Mpnet, ..) => {
                tokenizer.with_normalizer(Some(self.normalizer(true)))?;
            }
            (Class::XlmRoberta, ..) if is_unigram => self.make_xlm_roberta(tokenizer)?,
            (Class::Other, Some(&PreTokenizerWrapper::ByteLevel(bytes)), Some(add)) => {
                tokenizer.with_pre_tokenizer(Some(bytes.add_prefix_space(add)));
            }
            _ => {}
        }
        self.add_tokens(tokenizer)
    }

    /// BERT's normaliser as configured. `lower_case` is the default for `do_lower_case`.
    fn normalizer(&self, lower_case: bool) -> BertNormalizer {
        let Config { tokenize_chinese_chars, strip_accents, do_lower_case, .. } = self.config;
        let lower_case = do_lower_case.unwrap_or(lower_case);
        BertNormalizer::new(true, tokenize_chinese_chars.unwrap_or(true), strip_accents, lower_case)
    }

    /// Gives a WordPiece tokenizer the steps and the special tokens of BERT's own class.
    fn make_bert(&self, tokenizer: &mut Tokenizer, lower_case: bool) -> tokenizers::Result<()> {
        let named = |(key, usual): (&str, &str)| {
            let given = self.config.rest.get(key).and_then(|json| token(json, true));
            given.unwrap_or_else(|| AddedToken::from(usual, true))
        };
        let specials = BERT_TOKENS.map(named);
        let with_id = |token: &AddedToken| match tokenizer.token_to_id(&token.content) {
            Some(id) => Ok((token.content.clone(), id)),
            None => Err(format!("it has no {}", token.content)),
        };
        let [_, unknown, first, separator, _] = &specials;
        let ends = BertProcessing::new(with_id(separator)?, with_id(first)?);
        let (unknown, _) = with_id(unknown)?;

        let mut model = tokenizer.get_model().clone();
        if let ModelWrapper::WordPiece(words) = &mut model {
            words.unk_token = unknown;
            words.continuing_subword_prefix = "##".into();
            words.max_input_chars_per_word = 100;
        }
        tokenizer.with_model(model).with_normalizer(Some(self.normalizer(lower_case)))?;
        tokenizer.with_pre_tokenizer(Some(BertPreTokenizer)).with_post_processor(Some(ends));
        keep_whole(tokenizer, specials.into_iter())
    }

    /// Gives a Unigram tokenizer the steps of XLM-R's own class.
    fn make_xlm_roberta(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        let mut steps = super::normalizers_of(tokenizer).into_iter();
        let normalizer = steps.find(|step| matches!(step, NormalizerWrapper::Precompiled(_)));
        let scheme = match self.config.add_prefix_space {
            Some(false) => PrependScheme::Never,
            _ => PrependScheme::Always,
        };
        let splits = vec![WhitespaceSplit.into(), Metaspace::new('▁', scheme, true).into()];
        tokenizer.with_normalizer(normalizer)?.with_pre_tokenizer(Some(Sequence::new(splits)));
        Ok(())
    }

    /// Adds the tokens that are not in the vocabulary, and checks that each gets its saved id.
    fn add_tokens(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        let known = tokenizer.get_added_tokens_decoder();
        let counts = |(id, _): &(&u32, _)| self.describes_added || !known.contains_key(*id);
        let added: Vec<_> = self.added.iter().filter(counts).collect();
        tokenizer.add_tokens(added.iter().map(|&(_, token)| token.clone()))?;
        for (&id, AddedToken { content, .. }) in added {
            if tokenizer.token_to_id(content) != Some(id) {
                return Err(format!("the added token {content:?} cannot have the id {id}").into());
            }
        }
        let is_unknown = |token: &AddedToken| tokenizer.token_to_id(&token.content).is_none();
        let unknown: Vec<_> = self.config.extra_tokens().filter(is_unknown).collect();
        tokenizer.add_special_tokens(unknown)?;
        keep_whole(tokenizer, self.config.named_tokens().chain(self.config.extra_tokens()))?;
        tokenizer.set_encode_special_tokens(self.config.split_special_tokens.unwrap_or(false));
        Ok(())
    }
}

impl Config {
    /// The special tokens that have a key of their own, such as `cls_token`.
    fn named_tokens(&self) -> impl Iterator<Item = AddedToken> {
        let named = self.rest.iter().filter(|(key, _)| key.ends_with("_token"));
        named.filter_map(|(_, json)| token(json, true))
    }

    /// The special tokens that are only listed.
    fn extra_tokens(&self) -> impl Iterator<Item = AddedToken> {
        let groups = ["additional_special_tokens", "extra_special_tokens"].into_iter();
        let members = groups.flat_map(|key| match self.rest.get(key) {
            Some(Value::Array(list)) => list.iter().collect(),
            Some(Value::Object(named)) => named.values().collect(),
            _ => Vec::new(),
        });
        members.filter_map(|json| token(json, true))
    }
}

/// Finds the tokenizer's class. The error is the name of a class that needs Python.
fn class(config: &Config, model: &Outline) -> Result<Class, String> {
    let is_in = |list: &str, name: &str| list.split(' ').any(|known| known == name);
    let Some(name) = config.tokenizer_class.as_deref().or(model.tokenizer_class()) else {
        return match model.model_type() {
            Some(kind) if is_in(BERT_MODELS, kind) => Ok(Class::Bert),
            Some("mpnet") => Ok(Class::Mpnet),
            Some("roberta") => Ok(Class::Other),
            Some("xlm-roberta") => Ok(Class::XlmRoberta),
            Some("roformer") => Err("RoFormerTokenizer".into()),
            _ => Ok(Class::Unnamed),
        };
    };
    match name.trim_end_matches("Fast").trim_end_matches("Tokenizer") {
        short if is_in(PYTHON_CLASSES, short) || config.auto_map.is_some() => Err(name.into()),
        short if is_in(BERT_CLASSES, short) => Ok(Class::Bert),
        "MPNet" => Ok(Class::Mpnet),
        "XLMRoberta" => Ok(Class::XlmRoberta),
        "PreTrained" | "TokenizersBackend" => Ok(Class::Generic),
        _ => Ok(Class::Other),
    }
}

/// A token that is given as its text, or as an object with its `content` and how to match it.
fn token(json: &Value, is_special: bool) -> Option<AddedToken> {
    let flag = |key: &str, usual| json[key].as_bool().unwrap_or(usual);
    let is_special = is_special || flag("special", false);
    let token = AddedToken::from(json.as_str().or(json["content"].as_str())?, is_special)
        .single_word(flag("single_word", false))
        .lstrip(flag("lstrip", false))
        .rstrip(flag("rstrip", false));
    Some(token.normalized(flag("normalized", !is_special)))
}

/// Keeps those of `tokens` that are in the vocabulary from being split into pieces.
fn keep_whole(
    tokenizer: &mut Tokenizer,
    tokens: impl Iterator<Item = AddedToken>,
) -> tokenizers::Result<()> {
    let added = tokenizer.get_added_tokens_decoder();
    let is_plain = |token: &AddedToken| {
        tokenizer.token_to_id(&token.content).is_some_and(|id| !added.contains_key(&id))
    };
    let plain: Vec<_> = tokens.filter(is_plain).collect();
    tokenizer.add_special_tokens(plain).map(drop)
}
