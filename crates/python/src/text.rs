//! `trt_bert`'s tasks. All results but vectors go to Python as the JSON that `bert` prints.

use std::{path::PathBuf, sync::Arc};

use pyo3::prelude::*;
use serde::Serialize;
use trt_bert::{
    Aggregation, Answerer, Classifier, EmbedOptions, Embedder, Model, ModelOptions, Question,
    Reranker, Scores, Tagger,
};

use crate::{
    array::Array,
    calls::{self, OfThisProcess},
    errors::{Failure, Result},
    settings::{Place, count, device_name, named},
};

/// How many texts the CPU takes between two looks at whether the caller still waits.
const CPU_PAGE: usize = 256;

const SCORES: [(&str, Scores); 4] = [
    ("usual", Scores::Usual),
    ("raw", Scores::Raw),
    ("sigmoid", Scores::Sigmoid),
    ("softmax", Scores::Softmax),
];

const AGGREGATIONS: [(&str, Aggregation); 5] = [
    ("none", Aggregation::None),
    ("simple", Aggregation::Simple),
    ("first", Aggregation::First),
    ("max", Aggregation::Max),
    ("average", Aggregation::Average),
];

/// The keywords of every text model.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Keywords {
    model: Option<PathBuf>,
    revision: String,
    weights: Option<PathBuf>,
    tokenizer: Option<PathBuf>,
    fp32: bool,
    batch: usize,
    max_length: Option<usize>,
}

#[pyclass(frozen, module = "trt_rs._native")]
pub struct TextModel {
    #[pyo3(get)]
    device: String,
    #[pyo3(get)]
    max_length: usize,
    model: OfThisProcess<Arc<Model>>,
}

type Open = fn(&ModelOptions) -> trt_bert::Result<Model>;

const TASKS: [(&str, Open); 5] = [
    ("answer", |options| Answerer::open_with(options).map(Model::Answerer)),
    ("embed", |options| Embedder::open_with(options).map(Model::Embedder)),
    ("rerank", |options| Reranker::open_with(options).map(Model::Reranker)),
    ("classify", |options| Classifier::open_with(options).map(Model::Classifier)),
    ("tag", |options| Tagger::open_with(options).map(Model::Tagger)),
];

impl TextModel {
    /// Does `work` on each page of `items` in turn, until Ctrl-C.
    fn by_pages<Item: Send + 'static, T: Send + 'static>(
        &self,
        py: Python,
        items: Vec<Item>,
        work: impl Fn(&Model, &[Item]) -> Result<Vec<T>> + Send + 'static,
    ) -> Result<Vec<T>> {
        let model = self.model.get()?.clone();
        let page = model.encoder().engine().map_or(CPU_PAGE, |_| trt_bert::records::PAGE);
        calls::long(py, move |cancel| {
            let mut all = Vec::new();
            for page in items.chunks(page).take_while(|_| !cancel.is_cancelled()) {
                all.extend(work(&model, page)?);
            }
            Ok(all)
        })
    }
}

fn json(results: &impl Serialize) -> String {
    serde_json::to_string(results).expect("results are plain data")
}

fn other_task() -> Failure {
    Failure::invalid("the model was opened for another task", "open it with that task's class")
}

#[pymethods]
impl TextModel {
    #[new]
    fn new(py: Python, task: &str, keywords: Keywords, place: Place) -> Result<Self> {
        let Keywords { model, revision, weights, tokenizer, fp32, batch, max_length } = keywords;
        let options = ModelOptions {
            model,
            revision,
            weights,
            tokenizer,
            fp32,
            batch: count("batch", batch, 1024)?,
            max_length,
            backend: place.backend(),
            load: place.load(),
            ..ModelOptions::default()
        };
        let open = named("task", &TASKS, task)?;
        let model = calls::long(py, move |_| Ok(open(&options)?))?;
        Ok(Self {
            device: device_name(model.encoder().engine()),
            max_length: model.encoder().max_length(),
            model: OfThisProcess::new(model.into()),
        })
    }

    /// The vectors, and whether each text was cut. There is at least one text.
    fn embed(
        &self,
        py: Python,
        texts: Vec<String>,
        prompt_name: Option<String>,
        normalize: Option<bool>,
        dimensions: Option<usize>,
    ) -> Result<(Array, Vec<bool>)> {
        let options = EmbedOptions { prompt_name, normalize, dimensions };
        let all = self.by_pages(py, texts, move |model, texts| match model {
            Model::Embedder(embedder) => Ok(embedder.embed_with(texts, &options)?),
            _ => Err(other_task()),
        })?;
        let shape = [all.len(), all.first().map_or(0, |first| first.vector.len())];
        let vectors = py.detach(|| Vec::from_iter(all.iter().map(|it| &it.vector[..])).concat());
        Ok((Array::new(vectors, &shape), all.iter().map(|it| it.truncated).collect()))
    }

    fn answer(&self, py: Python, pairs: Vec<(String, String)>) -> Result<String> {
        let all = self.by_pages(py, pairs, |model, pairs| {
            let Model::Answerer(answerer) = model else { return Err(other_task()) };
            let questions = pairs.iter().map(|(question, context)| Question { question, context });
            let answers = answerer.answer_all(&Vec::from_iter(questions))?;
            Ok(answers.into_iter().collect::<trt_bert::Result<_>>()?)
        });
        Ok(json(&all?))
    }

    fn rerank(
        &self,
        py: Python,
        query: String,
        texts: Vec<String>,
        scores: &str,
    ) -> Result<String> {
        let (model, scores) = (self.model.get()?.clone(), named("scores", &SCORES, scores)?);
        calls::long(py, move |_| match &*model {
            Model::Reranker(reranker) => Ok(json(&reranker.rerank_with(&query, &texts, scores)?)),
            _ => Err(other_task()),
        })
    }

    fn classify(
        &self,
        py: Python,
        texts: Vec<(String, Option<String>)>,
        scores: &str,
    ) -> Result<String> {
        let scores = named("scores", &SCORES, scores)?;
        let all = self.by_pages(py, texts, move |model, texts| {
            let Model::Classifier(classifier) = model else { return Err(other_task()) };
            let texts = texts.iter().map(|(text, pair)| (text.as_str(), pair.as_deref()));
            Ok(classifier.classify_with(&Vec::from_iter(texts), scores)?)
        });
        Ok(json(&all?))
    }

    fn tag(&self, py: Python, texts: Vec<String>, aggregation: &str) -> Result<String> {
        let how = named("aggregation", &AGGREGATIONS, aggregation)?;
        let all = self.by_pages(py, texts, move |model, texts| match model {
            Model::Tagger(tagger) => Ok(tagger.tag_with(texts, how)?),
            _ => Err(other_task()),
        });
        Ok(json(&all?))
    }
}
