//! From the words of a trtexec line to those that clap parses.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use trt_console::{Failure, Result};

use super::flags::{Treatment, treatment};

/// The name of the flag in `--NAME` or `--NAME=VALUE`, and the value. A path need not be UTF-8.
fn split(word: &OsStr) -> Option<(&str, Option<&OsStr>)> {
    let mut parts = word.as_bytes().strip_prefix(b"--")?.splitn(2, |&byte| byte == b'=');
    Some((str::from_utf8(parts.next()?).ok()?, parts.next().map(OsStr::from_bytes)))
}

/// Whether a command line is trtexec's: by the program's name, or by its flags with no subcommand.
pub fn is_meant(line: &[OsString], is_subcommand: impl Fn(&str) -> bool) -> bool {
    let Some((program, words)) = line.split_first() else { return false };
    let is_trtexecs = |word: &OsString| {
        split(word).is_some_and(|(name, _)| {
            !matches!(name, "help" | "verbose") && treatment(name).is_some()
        })
    };
    Path::new(program).file_name().is_some_and(|name| name == "trtexec")
        || words.first().is_some_and(|word| word.as_bytes().starts_with(b"-"))
            && words.iter().any(is_trtexecs)
            && !words.iter().filter_map(|word| word.to_str()).any(is_subcommand)
}

/// The line as it is shown. The address of a remote tuner may hold a password, so it is left out.
pub fn shown(line: &[OsString]) -> String {
    let show = |word: &OsString| match split(word) {
        Some((name @ "remoteAutoTuningConfig", _)) => format!("--{name}=..."),
        _ => trt_io::printable(&word.to_string_lossy()),
    };
    Vec::from_iter(line.iter().map(show)).join(" ")
}

/// Refuses or drops each flag as the table says, and respells for `command` what trtexec is lenient
/// about. A word that is no flag of trtexec's is left for clap to judge.
pub fn honoured(words: &[OsString], command: &clap::Command) -> Result<Vec<OsString>> {
    let mut kept = Vec::new();
    for word in words {
        let known = split(word).and_then(|(name, value)| Some((name, value, treatment(name)?)));
        let Some((name, value, treatment)) = known else {
            kept.push(word.clone());
            continue;
        };
        if !is_passed_on(name, &value.unwrap_or_default().to_string_lossy(), treatment)? {
            continue;
        }
        let is_it = |flag: &&clap::Arg| {
            flag.get_long() == Some(name)
                || flag.get_all_aliases().is_some_and(|it| it.contains(&name))
        };
        let flag = command.get_arguments().find(is_it);
        let word = flag.map_or(Some(word.clone()), |flag| respell(flag, value));
        // Saying a thing twice is harmless. Only a profile's shapes depend on where they stand.
        kept.extend(word.filter(|word| name.ends_with("Shapes") || !kept.contains(word)));
    }
    Ok(kept)
}

fn is_passed_on(name: &str, value: &str, treatment: Treatment) -> Result<bool> {
    let refuse = |what: String, help| Err(Failure::new(format!("{what} is not supported"), help));
    match treatment {
        Treatment::Honoured => Ok(true),
        Treatment::UnsetBy(unset) => Ok(value != unset),
        Treatment::HonouredBut(start, help) => {
            let mut parts = value.split([',', ':', '+']);
            match parts.find(|part| part.to_lowercase().starts_with(&start.to_lowercase())) {
                Some(part) => refuse(format!("{part} in --{name}"), help),
                None => Ok(true),
            }
        }
        Treatment::Ignored => Ok(false),
        Treatment::Refused(harmless, _)
            if value.split(',').all(|part| harmless.contains(&part)) =>
        {
            Ok(false)
        }
        Treatment::Refused(_, help) => refuse(format!("trtexec's --{name}"), help),
    }
}

/// A flag under its main name and with a value that clap takes, or `None` if it says nothing.
fn respell(flag: &clap::Arg, value: Option<&OsStr>) -> Option<OsString> {
    let name = flag.get_long()?;
    let mut word = OsString::from(format!("--{name}"));
    let Some(mut value) = value.map(OsStr::as_bytes) else { return Some(word) };
    if !flag.get_action().takes_values() {
        // trtexec turns a switch on whatever its value. One such as `false` is left to be refused.
        if [&b""[..], b"1", b"true"].iter().any(|on| on.eq_ignore_ascii_case(value)) {
            return Some(word);
        }
    } else if value.is_empty() && !matches!(name, "onnx" | "loadEngine" | "saveEngine") {
        // This is what an unset variable in a script gives.
        return None;
    } else if flag.get_value_delimiter().is_some() {
        value = value.strip_suffix(b",").unwrap_or(value);
    }
    word.push("=");
    // A shell does not expand a tilde after `=`, and trtexec does.
    if let (Some(home), [b'~', b'/', ..]) = (env::var_os("HOME"), value) {
        word.push(home);
        value = &value[1..];
    }
    word.push(OsStr::from_bytes(value));
    Some(word)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::{super::args::Args, *};

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn a_subcommand_or_a_slip_in_one_is_not_trtexec() {
        let is_trtexec = |line| is_meant(&words(line), |word| word == "build");
        assert!(["/bin/trtexec", "trt --fp16", "trt -v --onnx=build"].into_iter().all(is_trtexec));
        let ours = ["trt", "trt --help", "trt --verbose build --fp16", "trt biuld --onnx=m"];
        assert!(!ours.into_iter().any(is_trtexec));
    }

    #[test]
    fn trtexecs_leniency_is_respelled() {
        let line = "--fp16=True --fp16 --calib= --explicitBatch --useDLACore=-1 --shapes=x:1, \
                    --preview=+profileSharing0806 --buildOnly --skipInference --int8=false --odd";
        let kept = honoured(&words(line), &Args::command()).unwrap();
        assert_eq!(kept, words("--fp16 --shapes=x:1 --skipInference --int8=false --odd"));
    }
}
