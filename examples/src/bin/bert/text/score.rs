//! Exact match and F1, as SQuAD v1.1 defines them.

/// The words of an answer, in lower case, without ASCII punctuation or articles.
fn words(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(|c: char| c.is_ascii_punctuation(), "");
    // An article goes even where another mark, such as a dash, joins it to a word.
    let parts = text.split_inclusive(|c: char| !c.is_alphanumeric()).flat_map(|part| {
        let (word, mark) =
            part.split_at(part.find(|c: char| !c.is_alphanumeric()).unwrap_or(part.len()));
        [if matches!(word, "a" | "an" | "the") { " " } else { word }, mark]
    });
    parts.collect::<String>().split_whitespace().map(String::from).collect()
}

/// The best exact match and the best F1 against any of the right answers, each from 0 to 1.
pub fn score(answer: &str, right: &[String]) -> [f64; 2] {
    let answer = words(answer);
    let against = |right: Vec<String>| {
        let (exact, total, mut unused) = (answer == right, answer.len() + right.len(), right);
        let take = |word: &&String| {
            unused
                .iter()
                .position(|other| other == *word)
                .map(|at| unused.swap_remove(at))
                .is_some()
        };
        let shared = answer.iter().filter(take).count();
        [f64::from(exact), 2.0 * shared as f64 / total.max(1) as f64]
    };
    let scores = right.iter().map(|right| against(words(right)));
    scores.fold([0.0; 2], |best, next| [next[0].max(best[0]), next[1].max(best[1])])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_punctuation_and_articles_do_not_count() {
        let of = |answer, right: &[&str]| {
            score(answer, &right.iter().map(|&text| text.into()).collect::<Vec<_>>())
        };
        assert_eq!(of("The  Théâtre, Paris!", &["x", "théâtre paris"]), [1.0, 1.0]);
        assert_eq!(of("two-thirds", &["a two-thirds majority"]), [0.0, 2.0 / 3.0]);
        assert_eq!(of("go go go", &["go on"]), [0.0, 0.4]);
        assert_eq!(words("war—the end"), ["war—", "end"]);
    }
}
