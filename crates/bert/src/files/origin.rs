//! Deciding which folder or Hub model has the tokenizer and the settings that go with the weights.

use std::path::{Path, PathBuf};

use trt::Onnx;

use super::Source;
use crate::{
    Error, ModelOptions, Result, Task,
    checkpoint::{self, Outline},
    tasks::embed::Module,
    tokenizer::Tokenizer,
};

/// The model whose tokenizer and settings are used, and how far it can be trusted to describe the
/// weights.
pub struct Origin {
    /// The model's top folder.
    pub root: Source,
    /// Where the encoder and its tokenizer are. Early sentence-transformers kept them in a subfolder.
    pub encoder: Source,
    /// The encoder's `config.json`.
    pub outline: Outline,
    /// Whether its `modules.json` pools, which makes it a model of sentence vectors.
    pub pools: bool,
    /// The ONNX model that the named model has in place of a checkpoint: its source and its name.
    export: Option<(Source, &'static str)>,
    role: Role,
}

/// How an origin relates to the weights.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The weights are its own.
    Checkpoint,
    /// It is named as the model that the user's own weights came from, or is their folder.
    Original,
    /// It is named only as the tokenizer, so the user's own weights may be another model's.
    Tokenizer,
}

impl Origin {
    /// Finds the origin for these options.
    pub fn find(options: &ModelOptions, task: Option<Task>) -> Result<Self> {
        let Some(weights) = &options.weights else {
            return Self::of_checkpoint(options, task)?.or_its_export(options, task);
        };
        let tokenizer = options.tokenizer.as_deref().filter(|path| !path.is_file());
        let open = |name| Source::open(name, &options.revision, options);
        match (options.model.as_deref(), tokenizer) {
            (Some(name), _) => Self::read(open(name)?, Role::Original, task),
            // A tokenizer's folder or name has the model's other files too.
            (None, Some(name)) => Self::read(open(name)?, Role::Tokenizer, task),
            (None, None) => Self::read(Source::beside(weights), Role::Original, task),
        }
    }

    /// The checkpoint that the options name, or else the default one for `task`.
    pub fn of_checkpoint(options: &ModelOptions, task: Option<Task>) -> Result<Self> {
        let default = task.unwrap_or(Task::Answer).default_model();
        let name = options.model.as_deref().unwrap_or(default.as_ref());
        Self::read(Source::open(name, &options.revision, options)?, Role::Checkpoint, task)
    }

    /// Turns to the model's ONNX export, if it has only that.
    ///
    /// A repository of exports lacks the settings for sentence vectors, so they are those of the
    /// model that it names as its original. A folder is not trusted for that name, since a model
    /// that was trained further keeps the name of the one it started from.
    fn or_its_export(self, options: &ModelOptions, task: Option<Task>) -> Result<Self> {
        let Some(file) = checkpoint::only_export(&self.encoder)? else { return Ok(self) };
        let export = Some((self.encoder.clone(), file));
        let Self { root, outline, .. } = &self;
        let embeds = task.map_or(!outline.answers(), |task| task == Task::Embed);
        if let Some(name) = outline.original(root)
            && embeds
            && root.is_on_hub()
            && outline.labelling().is_empty()
            && root.get_for_sure("modules.json")?.is_none()
            && !checkpoint::may_have_weights(root)?
        {
            tracing::info!("{root} is an export of {name}, whose tokenizer and settings are used");
            let source = Source::open(name.as_ref(), "main", options)?;
            let original = Self::read(source, Role::Original, task)?;
            if original.outline.is_like(outline) {
                return Ok(Self { export, ..original });
            }
        }
        Ok(Self { export, role: Role::Original, ..self })
    }

    /// Whether the weights are an ONNX model among the named model's files.
    pub fn has_export(&self) -> bool {
        self.export.is_some()
    }

    /// Reads that ONNX model, and downloads it and the files of its weights if need be.
    pub fn export(&self) -> Result<Option<(PathBuf, Onnx)>> {
        let Some((source, file)) = &self.export else { return Ok(None) };
        let get = |file: &str| {
            let missing = || format!("{source} has no {file}");
            let path = source.get_for_sure(file)?;
            path.ok_or_else(|| Error::invalid_model(missing(), "get the whole model again"))
        };
        let path = get(file)?;
        let onnx = Onnx::read(&path)?;
        for weights in onnx.weight_files()? {
            if let Ok(name) = weights.strip_prefix(trt_io::folder_of(&path)) {
                get(&Path::new(file).with_file_name(name).to_string_lossy())?;
            }
        }
        Ok(Some((path, onnx)))
    }

    /// The task to open the model for, of those that are `wanted`. It refuses a model for another.
    ///
    /// `None` leaves it to the weights whether the model gives answers or vectors.
    pub fn task(&self, wanted: &[Task]) -> Result<Option<Task>> {
        let Self { root, outline, .. } = self;
        let describes_head = !self.pools && self.role != Role::Tokenizer;
        let own = if describes_head { outline.labelling() } else { &[] };
        if describes_head {
            outline.refuse_chooser(root)?;
        }
        if let Some(task) = own.iter().find(|task| wanted.contains(task)) {
            return Ok(Some(*task));
        }
        let plain =
            Vec::from_iter(wanted.iter().filter(|it| matches!(it, Task::Answer | Task::Embed)));
        match (own, &plain[..]) {
            ([], [task]) => return Ok(Some(**task)),
            ([], [_, ..]) => return Ok(None),
            _ => {}
        }

        let Some(asked) = wanted.first() else {
            return Err(Error::options("no task is given", "give one or more"));
        };
        let lack = if plain.is_empty() {
            format!("is not a model for {}", asked.purpose())
        } else {
            "gives neither answers nor sentence vectors".into()
        };
        let other = format!("use a model such as {}", asked.default_model());
        let Some(kind) = outline.architecture().filter(|_| self.role != Role::Tokenizer) else {
            return Err(Error::unsupported(
                format_args!("nothing says that {root} is a model for {}", asked.purpose()),
                "name a model whose config.json has its `architectures` and labels with \
                 `ModelOptions::model`",
            ));
        };
        let help = match own.first() {
            Some(task) => format!(
                "it is for {}, so run it with `{}`; or {other}",
                task.purpose(),
                task.runner()
            ),
            None => other,
        };
        Err(Error::unsupported(format_args!("{root} is a {kind}, which {lack}"), help))
    }

    fn read(root: Source, role: Role, task: Option<Task>) -> Result<Self> {
        let modules: Vec<Module> = match task {
            Some(Task::Answer) => Vec::new(),
            _ => root.json("modules.json")?.unwrap_or_default(),
        };
        let first = modules.first().filter(|module| module.is("Transformer"));
        let encoder = root.within(first.map_or("", |module| &module.path))?;
        let outline = Outline::read(&encoder)?;
        let pools = modules.iter().any(|module| module.is("Pooling"));
        Ok(Self { root, encoder, outline, pools, export: None, role })
    }

    /// Reads the tokenizer, and checks it against the model if the origin describes the weights.
    pub fn tokenizer(&self, options: &ModelOptions) -> Result<Tokenizer> {
        if self.role == Role::Tokenizer {
            return Tokenizer::of_model(&self.encoder, &self.outline);
        }
        let tokenizer = match options.tokenizer.as_deref() {
            Some(file) if file.is_file() => Tokenizer::of_file(file, &self.outline),
            Some(name) => Tokenizer::of_model(&Source::open(name, "main", options)?, &self.outline),
            None => Tokenizer::of_model(&self.encoder, &self.outline),
        }?;
        self.outline.check(&self.encoder, &tokenizer, options.tokenizer.is_some())?;
        Ok(tokenizer)
    }

    /// The most tokens that the weights take, if that is known.
    pub fn positions(&self) -> Option<usize> {
        self.outline.positions().filter(|_| self.pools || self.role != Role::Tokenizer)
    }

    /// Whether it is the checkpoint that the weights come from. An export's folder is not, and has
    /// lost any settings that the checkpoint had.
    pub fn is_checkpoint(&self) -> Result<bool> {
        match self.role {
            Role::Checkpoint => Ok(true),
            Role::Original => checkpoint::may_have_weights(&self.root),
            Role::Tokenizer => Ok(false),
        }
    }
}
