//! A short cut through BERT's tokenizer for plain ASCII words.
//!
//! The library tracks where each byte came from, even if only ids are wanted, and that takes most of
//! its time. BERT's steps never look past a space, so a text can be cut there. Its plain words go
//! straight to the vocabulary, and the others through the library.

use std::iter;

use tokenizers::{Model, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Result, Tokenizer};

/// Every added token must start with one of these, so that a word without them holds none.
const BRACKETS: [char; 2] = ['[', '<'];

/// Each text's ids, with no special tokens around them.
pub fn encode_ids(tokenizer: &Tokenizer, texts: Vec<&str>) -> Result<Vec<Vec<u32>>> {
    let by_library = |texts: Vec<&str>| -> Result<Vec<_>> {
        let found = tokenizer.encode_batch_fast(texts, false)?;
        Ok(found.iter().map(|tokens| tokens.get_ids().to_vec()).collect())
    };
    let Some(lowers) = lowers_if_bert(tokenizer) else { return by_library(texts) };
    let texts = Vec::from_iter(texts.into_iter().map(|text| Vec::from_iter(runs(text))));
    let others = texts.iter().flatten().filter(|(is_plain, _)| !is_plain).map(|(_, run)| *run);
    let mut others = by_library(others.collect())?.into_iter();
    let of_text = |runs: Vec<(bool, &str)>| {
        let mut ids = Vec::new();
        for (is_plain, run) in runs {
            match is_plain {
                true if lowers => add_plain(tokenizer, &run.to_ascii_lowercase(), &mut ids)?,
                true => add_plain(tokenizer, run, &mut ids)?,
                false => ids.extend(others.next().expect("each such run has its ids")),
            }
        }
        Ok(ids)
    };
    texts.into_iter().map(of_text).collect()
}

/// Whether the tokenizer lowers the case, or `None` if the short cut does not hold for it.
fn lowers_if_bert(tokenizer: &Tokenizer) -> Option<bool> {
    let is_bracketed = |token: &String| {
        token.starts_with(BRACKETS) && token.bytes().all(|it| it.is_ascii_graphic())
    };
    match (tokenizer.get_normalizer()?, tokenizer.get_pre_tokenizer()?, tokenizer.get_model()) {
        (
            NormalizerWrapper::BertNormalizer(normalizer),
            PreTokenizerWrapper::BertPreTokenizer(_),
            ModelWrapper::WordPiece(_),
        ) => {
            let mut added = tokenizer.get_added_vocabulary().get_vocab().keys();
            added.all(is_bracketed).then_some(normalizer.lowercase)
        }
        _ => None,
    }
}

/// Cuts a text after spaces, into runs of words that are plain and runs of words that are not.
fn runs(text: &str) -> impl Iterator<Item = (bool, &str)> {
    let is_plain = |it: char| matches!(it, ' '..='~') && !BRACKETS.contains(&it);
    let words = text.split_inclusive(' ').map(move |word| (word.chars().all(is_plain), word.len()));
    let (mut words, mut rest) = (words.peekable(), text);
    iter::from_fn(move || {
        let (kind, mut length) = words.next()?;
        while let Some((_, more)) = words.next_if(|(next, _)| *next == kind) {
            length += more;
        }
        let (run, after) = rest.split_at(length);
        rest = after;
        Some((kind, run))
    })
}

/// Adds the ids of plain text, in which each sign is a word by itself.
fn add_plain(tokenizer: &Tokenizer, text: &str, ids: &mut Vec<u32>) -> Result<()> {
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let letters = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
        let (word, after) = rest.split_at(letters.max(1));
        ids.extend(tokenizer.get_model().tokenize(word)?.iter().map(|token| token.id));
        rest = after.trim_start();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
    use tokenizers::{
        AddedToken, models::wordpiece::WordPiece, normalizers::BertNormalizer,
        pre_tokenizers::bert::BertPreTokenizer,
    };

    use super::*;

    #[test]
    fn the_short_cut_gives_the_librarys_ids() {
        let words = "[UNK] a b A ab ##a ##b ##B ##ab 1 ##1 e é ##e 東 . _ ' [ ] < ~ #";
        let pieces = "a|b|A|B|ab|z|1| | | |  |.|_|'|#|~|[|]|<|[UNK]|[ab]|[AB]|<a>|é|\u{301}|東|\t|\n|\0|\u{7f}|\u{a0}|—";
        let long = "a".repeat(101);
        let pieces = Vec::from_iter(pieces.split('|').chain([&*long]));
        let mut random = SmallRng::seed_from_u64(1);
        for case in 0..16 {
            let vocabulary = WordPiece::read_bytes(words.replace(' ', "\n").as_bytes()).unwrap();
            let mut tokenizer =
                Tokenizer::new(WordPiece::builder().vocab(vocabulary).build().unwrap());
            let [cleans, strips, lowers, has_word] = [1, 2, 4, 8].map(|bit| case & bit != 0);
            let normalizer = BertNormalizer::new(cleans, true, Some(strips), lowers);
            tokenizer.with_normalizer(Some(normalizer)).unwrap();
            tokenizer.with_pre_tokenizer(Some(BertPreTokenizer));
            let added = [
                AddedToken::from("[UNK]", true),
                AddedToken::from("[ab]", false).lstrip(true).rstrip(true),
                AddedToken::from(if has_word { "b a" } else { "<a>" }, false).single_word(true),
            ];
            tokenizer.add_tokens(added).unwrap();
            assert_eq!(lowers_if_bert(&tokenizer), (!has_word).then_some(lowers));

            let texts = Vec::from_iter((0..300).map(|_| {
                let count = random.random_range(0..20);
                String::from_iter((0..count).map(|_| *pieces.choose(&mut random).unwrap()))
            }));
            let found = encode_ids(&tokenizer, texts.iter().map(String::as_str).collect()).unwrap();
            assert_eq!(found.len(), texts.len());
            for (text, ids) in texts.iter().zip(found) {
                assert_eq!(ids, tokenizer.encode(&**text, false).unwrap().get_ids(), "{text:?}");
            }
        }
    }
}
