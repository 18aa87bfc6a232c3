//! The library's service as the server's model. Neither crate knows the other's types.

use trt_bert::{
    EmbedOptions, Error, Input, Model, ModelOptions, Question, Scores, Task,
    service::{Call, Service, Token, Truncation},
};
use trt_serve::text::{self, Failure};

use crate::messages;

pub struct Served {
    pub service: Service,
    pub options: ModelOptions,
}

impl text::Model for Served {
    fn info(&self) -> text::Info {
        let (model, options) = (self.service.model(), &self.options);
        let name = options.weights.as_ref().or(options.model.as_ref());
        let is_half = model.encoder().engine().is_some() && !options.fp32;
        text::Info {
            name: name
                .map_or(Task::Answer.default_model().into(), |it| it.to_string_lossy().into()),
            task: match model {
                Model::Answerer(_) => text::Task::Answer,
                Model::Embedder(embedder) => text::Task::Embed(embedder.poolings().join("+")),
                Model::Reranker(reranker) => text::Task::Rerank(reranker.label().into()),
                Model::Classifier(classifier) => text::Task::Classify(classifier.labels().into()),
                _ => unreachable!("it was opened for one of these four"),
            },
            data_type: if is_half { "float16" } else { "float32" },
            max_length: model.encoder().max_length(),
            max_batch_tokens: model.encoder().max_batch_tokens(),
        }
    }

    fn answer(
        &self,
        question: &str,
        context: &str,
        how: &text::Call,
    ) -> Result<text::Answer, Failure> {
        let it =
            self.service.answer(Question { question, context }, &call(how)).map_err(failure)?;
        Ok(text::Answer { answer: it.answer, start: it.start, end: it.end, score: it.score })
    }

    fn embed(
        &self,
        inputs: &[text::Input],
        text::EmbedOptions { prompt_name, normalize, dimensions }: text::EmbedOptions,
        how: &text::Call,
    ) -> Result<Vec<text::Embedding>, Failure> {
        let inputs = Vec::from_iter(inputs.iter().map(|input| match input {
            text::Input::Text(text) => Input::Text(text),
            text::Input::Tokens(ids) => Input::Tokens(ids),
        }));
        let options = EmbedOptions { prompt_name, normalize, dimensions };
        each(self.service.embed(&inputs, &options, &call(how)), |it| text::Embedding {
            vector: it.vector,
            truncated: it.truncated,
            tokens: it.tokens,
        })
    }

    fn rerank(
        &self,
        query: &str,
        texts: &[String],
        kind: text::Scores,
        how: &text::Call,
    ) -> Result<Vec<text::Rank>, Failure> {
        let found = self.service.rerank(query, texts, scores(kind), &call(how));
        each(found, |it| text::Rank { index: it.index, score: it.score })
    }

    fn classify(
        &self,
        texts: &[(&str, Option<&str>)],
        kind: text::Scores,
        how: &text::Call,
    ) -> Result<Vec<Vec<text::Label>>, Failure> {
        each(self.service.classify(texts, scores(kind), &call(how)), |found| {
            let labels = found.labels.into_iter();
            labels.map(|it| text::Label { score: it.score, label: it.label }).collect()
        })
    }

    fn tokenize(
        &self,
        texts: &[String],
        prompt_name: Option<&str>,
        has_specials: bool,
        how: &text::Call,
    ) -> Result<Vec<Vec<text::Token>>, Failure> {
        let token = |Token { id, text, bytes, .. }| {
            let (start, stop) = bytes.map(|bytes| (bytes.start, bytes.end)).unzip();
            text::Token { id, text, special: start.is_none(), start, stop }
        };
        let found = self.service.tokenize(texts, prompt_name, has_specials, &call(how));
        each(found, |tokens| tokens.into_iter().map(token).collect())
    }
}

fn call(how: &text::Call) -> Call {
    let truncation = match how.truncation {
        text::Truncation::Usual => Truncation::Usual,
        text::Truncation::Left => Truncation::Start,
        text::Truncation::Right => Truncation::End,
        text::Truncation::Refuse => Truncation::Refuse,
    };
    Call { truncation, cancelled: how.cancelled.clone() }
}

fn scores(kind: text::Scores) -> Scores {
    match kind {
        text::Scores::Usual => Scores::Usual,
        text::Scores::Raw => Scores::Raw,
        text::Scores::Sigmoid => Scores::Sigmoid,
        text::Scores::Softmax => Scores::Softmax,
    }
}

fn each<T, U>(
    found: trt_bert::Result<Vec<T>>,
    convert: impl Fn(T) -> U,
) -> Result<Vec<U>, Failure> {
    Ok(found.map_err(failure)?.into_iter().map(convert).collect())
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Input(_) | Error::TooLarge(_) | Error::Options(_) => {
            Failure::Invalid(messages::of(&error))
        }
        _ => Failure::Model(messages::of(&error)),
    }
}
