//! Putting the libraries' messages in this command's terms.

/// How the libraries name a setting in a remedy, and the flag that sets it here.
const FLAGS: [(&str, &str); 15] = [
    ("`ModelOptions::model`", "--model"),
    ("`ModelOptions::weights`", "--weights"),
    ("`ModelOptions::tokenizer`", "--tokenizer"),
    ("`ModelOptions::max_length`", "--max-length"),
    ("`ModelOptions::batch`", "--batch"),
    ("`ModelOptions::fp32`", "--fp32"),
    ("`Reranker`", "`bert rerank`"),
    ("`Classifier`", "`bert classify`"),
    ("`Tagger`", "`bert tag`"),
    ("`Backend::Cpu`", "--device cpu"),
    ("`weights = ", "`--weights "),
    ("`model = ", "`--model "),
    (", model = ", " --model "),
    ("or allow truncation", "or send \"truncate\": true, or serve with --auto-truncate"),
    ("another `address`", "another --port or --host"),
];

/// A message with flags in place of settings, and without the passwords and queries of its URLs.
pub fn rewrite(message: &str) -> String {
    let hidden = trt_fetch::url::hide_all(message);
    FLAGS.iter().fold(hidden, |message, (setting, flag)| message.replace(setting, flag))
}

/// An error's message, for a line of JSON or a reply.
pub fn of(error: &impl ToString) -> String {
    rewrite(&error.to_string())
}

/// A path for a message. A newline in it cannot pose as the start of another message.
pub fn shown(path: &std::path::Path) -> String {
    trt_io::printable(&path.to_string_lossy())
}
