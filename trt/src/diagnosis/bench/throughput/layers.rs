//! An engine's layers as trtexec lists them.

use serde_json::Value;

use crate::destination::Kind;

/// How [`destination`](crate::destination) recognises what
/// [`Engine::layers_json`](crate::Engine::layers_json) gave.
pub const LAYER_INFO: Kind = Kind { name: "an export of layers", start: b"{\"Layers\"" };

/// The text of [`Engine::layers_json`](crate::Engine::layers_json) with one layer on each line, as
/// in trtexec's `--dumpLayerInfo`. Text that is not a JSON object is returned as it is.
///
/// ```
/// use trt::diagnosis::bench::throughput::layer_lines;
///
/// let json = r#"{"Layers": [{"Name": "add", "Inputs": [{"Name": "x"}]}], "Bindings": ["x"]}"#;
/// assert_eq!(layer_lines(json), "Layers:\nName: add, Inputs: [ { Name: x } ]\n\nBindings:\nx\n");
/// ```
pub fn layer_lines(json: &str) -> String {
    let Ok(Value::Object(sections)) = serde_json::from_str(json) else { return json.into() };
    let mut sections = Vec::from_iter(&sections);
    sections.sort_by_key(|(title, _)| *title != "Layers");
    let section = |(title, items): (&String, &Value)| {
        let items = items.as_array().map_or(std::slice::from_ref(items), Vec::as_slice);
        let lines = items.iter().map(|item| trt_io::printable(&line(item)) + "\n");
        format!("{title}:\n{}", lines.collect::<String>())
    };
    Vec::from_iter(sections.into_iter().map(section)).join("\n")
}

/// A value without JSON's quotes. An object's name comes first.
fn line(value: &Value) -> String {
    let inner = |value: &Value| match value {
        Value::Object(_) => format!("{{ {} }}", line(value)),
        _ => line(value),
    };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            format!("[ {} ]", Vec::from_iter(items.iter().map(inner)).join(", "))
        }
        Value::Object(fields) => {
            let mut fields = Vec::from_iter(fields);
            fields.sort_by_key(|(key, _)| *key != "Name");
            let fields = fields.into_iter().map(|(key, value)| format!("{key}: {}", inner(value)));
            Vec::from_iter(fields).join(", ")
        }
        other => other.to_string(),
    }
}
