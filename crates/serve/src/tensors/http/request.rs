//! Reads a request for an inference: JSON, and after it the bytes of any binary tensors.

use std::fmt;

use axum::http::HeaderValue;
use bytes::Bytes;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, SeqAccess, Visitor},
};

use super::{parse, reply::Form};
use crate::{
    Charge, Refusal,
    tensors::{
        interface::Given,
        model::{Request, check_parameter},
        values::Values,
    },
};

#[derive(Deserialize)]
struct Json {
    id: Option<String>,
    parameters: Option<Parameters>,
    inputs: Vec<Input>,
    outputs: Option<Vec<Output>>,
}

#[derive(Deserialize)]
struct Input {
    name: String,
    datatype: String,
    shape: Vec<i64>,
    parameters: Option<Parameters>,
    data: Option<Values>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    parameters: Option<Parameters>,
}

/// The parameters of a request, an input or an output that mean something to the protocol.
#[derive(Default, Deserialize)]
struct Parameters {
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    binary_data_output: Option<bool>,
    shared_memory_region: Option<IgnoredAny>,
    classification: Option<u64>,
}

impl Parameters {
    fn checked(given: Option<Self>) -> Result<Self, Refusal> {
        let given = given.unwrap_or_default();
        if given.shared_memory_region.is_some() {
            check_parameter("shared_memory_region")?;
        }
        if given.classification.is_some_and(|classes| classes > 0) {
            check_parameter("classification")?;
        }
        Ok(given)
    }
}

/// Splits a body into its JSON and its binary tensors, at the length that its header states.
pub(super) fn split(
    mut body: Bytes,
    stated: Option<HeaderValue>,
) -> Result<(Bytes, Bytes), Refusal> {
    let Some(stated) = stated else { return Ok((body, Bytes::new())) };
    match stated.to_str().ok().and_then(|text| text.parse().ok()) {
        Some(length) if (1..=body.len()).contains(&length) => Ok((body.split_to(length), body)),
        _ => Err(Refusal::invalid(format_args!(
            "Inference-Header-Content-Length is {stated:?}, and the body has {} bytes\n\
             help: start the body with the request's JSON, and give its length there",
            body.len()
        ))),
    }
}

/// The request, and the form in which it wants its reply.
pub(super) fn read(
    text: &[u8],
    mut binary: Bytes,
    charge: Charge,
) -> Result<(Request, Form), Refusal> {
    let json: Json = parse(text)?;
    let mut inputs = Vec::new();
    for Input { name, datatype, shape, parameters, data } in json.inputs {
        let refuse =
            |problem: &str| Err(Refusal::invalid(format_args!("input {name:?} {problem}")));
        let values = match (data, Parameters::checked(parameters)?.binary_data_size) {
            (Some(values), None) => values,
            (None, Some(size)) if size <= binary.len() => Values::Raw(binary.split_to(size)),
            (None, Some(size)) => {
                return refuse(&format!(
                    "has a binary_data_size of {size}, but only {} bytes are left",
                    binary.len()
                ));
            }
            _ => return refuse("must have either `data` or the parameter `binary_data_size`"),
        };
        inputs.push(Given { name, datatype, shape, values });
    }
    if !binary.is_empty() {
        return Err(Refusal::invalid(format_args!(
            "the body has {} more bytes than its inputs' binary_data_size add up to",
            binary.len()
        )));
    }
    let is_binary = Parameters::checked(json.parameters)?.binary_data_output.unwrap_or(false);
    let (mut outputs, mut form) =
        (Vec::new(), Form { id: json.id, is_binary, choices: Vec::new() });
    for Output { name, parameters } in json.outputs.unwrap_or_default() {
        form.choices.push(Parameters::checked(parameters)?.binary_data);
        outputs.push(name);
    }
    Ok((Request { inputs, outputs, charge }, form))
}

/// Reads numbers from lists that may be nested, with no tree in between.
impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut values = Values::Integers(Vec::new());
        Gather(&mut values).deserialize(from).map(|()| values)
    }
}

/// Adds numbers to a list, which holds integers until the first float comes.
struct Gather<'a>(&'a mut Values);

impl<'de> DeserializeSeed<'de> for Gather<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Gather<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("numbers or booleans in `data`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Gather(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.visit_i64(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        match value.try_into() {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        let Values::Integers(integers) = self.0 else { return self.visit_f64(value as f64) };
        integers.push(value);
        Ok(())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        match self.0 {
            Values::Integers(integers) => {
                *self.0 =
                    Values::Floats(integers.iter().map(|&it| it as f64).chain([value]).collect());
            }
            Values::Floats(floats) => floats.push(value),
            Values::Raw(_) => unreachable!("JSON gives no raw values"),
        }
        Ok(())
    }
}

#[test]
fn data_is_flattened_and_keeps_its_integers() {
    let read = |text| serde_json::from_str::<Values>(text).map_err(|error| error.to_string());
    assert_eq!(
        read("[[9007199254740993, -1], [true]]"),
        Ok(Values::Integers(vec![(1 << 53) + 1, -1, 1]))
    );
    assert_eq!(read("[1, [0.5], 2]"), Ok(Values::Floats(vec![1.0, 0.5, 2.0])));
    assert!(read(r#"[1, "2"]"#).unwrap_err().contains("expected numbers"));
    assert!(read(&"[".repeat(100_000)).unwrap_err().contains("recursion"));
}
