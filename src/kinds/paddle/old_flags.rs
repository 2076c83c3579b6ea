//! The Paddle operator's command line, translated to `bellows run`.
//!
//! It follows Go's `flag` package: one dash or two, a value after `=` or a space, a switch's value only after `=`, the
//! last repeat standing, and an end at the first word that is no flag.

use std::collections::BTreeMap;

use crate::kinds::OldCommandLine;

const USAGE: &str = "\
These flags of the Paddle operator run the daemon, as `bellows run` does:

  -kubeconfig FILE         --kubeconfig
  -master URL              the API server, in place of the kubeconfig's
  -incluster               use the pod's service account, and ignore those two
  -autoclean               --autoclean
  -max_load_desired SHARE  --max-load
  -restartlimit N          --restart-limit
  -outter                  --outter
  -thread N                --workers
  -loglevel N              --log-level: 0 or 1 error, 2 warn, 3 info, 4 debug

The flags of its logging library are accepted and ignored. The other settings come from their BELLOWS_* variables.
";

const SWITCHES: [&str; 7] = ["incluster", "autoclean", "outter", "logtostderr", "alsologtostderr", "h", "help"];
const WITH_VALUES: [&str; 11] = [
    "master",
    "kubeconfig",
    "max_load_desired",
    "restartlimit",
    "loglevel",
    "thread",
    "v",
    "vmodule",
    "stderrthreshold",
    "log_dir",
    "log_backtrace_at",
];

/// `None` if these are not the old flags.
pub fn translate(arguments: &[String]) -> Option<Result<OldCommandLine, String>> {
    let first = arguments.first().filter(|first| !["-h", "--help"].contains(&first.as_str()))?;
    let (name, _) = split_flag(first)?;
    if !SWITCHES.contains(&name) && !WITH_VALUES.contains(&name) {
        return None;
    }
    Some(parse(arguments).and_then(|(given, rest)| to_run_flags(&given, rest)))
}

fn split_flag(argument: &str) -> Option<(&str, Option<&str>)> {
    let flag = argument.strip_prefix("--").or(argument.strip_prefix('-')).filter(|flag| !flag.is_empty())?;
    Some(flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value))))
}

/// The flags' values, and the words after them.
fn parse(mut arguments: &[String]) -> Result<(BTreeMap<&str, &str>, &[String]), String> {
    let mut given = BTreeMap::new();
    while let [first, rest @ ..] = arguments {
        let Some((name, value)) = split_flag(first) else {
            // Any other word is more likely a mistyped command, which must not start a daemon.
            return match first.to_lowercase().as_str() {
                "--" => Ok((given, rest)),
                "1" | "t" | "true" | "0" | "f" | "false" | "" => Ok((given, arguments)),
                _ => Err(format!("unexpected argument {first:?}; a command goes before its flags")),
            };
        };
        arguments = rest;
        let value = match (value, rest) {
            _ if SWITCHES.contains(&name) => match value.unwrap_or("true") {
                "1" | "t" | "T" | "true" | "TRUE" | "True" => "true",
                "0" | "f" | "F" | "false" | "FALSE" | "False" => "false",
                other => return Err(format!("invalid value {other:?} for -{name}: it is true or false")),
            },
            _ if !WITH_VALUES.contains(&name) => {
                return Err(format!(
                    "-{name} is not a flag of the Paddle operator; see `bellows -help`, or use `bellows run`"
                ));
            }
            (Some(value), _) => value,
            (None, [value, rest @ ..]) => {
                arguments = rest;
                value
            }
            (None, []) => return Err(format!("-{name} needs a value")),
        };
        given.insert(name, value);
    }
    Ok((given, arguments))
}

fn to_run_flags(given: &BTreeMap<&str, &str>, rest: &[String]) -> Result<OldCommandLine, String> {
    let mut translation = OldCommandLine::default();
    for (&name, &value) in given {
        let invalid = |expected: &str| format!("invalid value {value:?} for -{name}: it is {expected}");
        let mut set = |flag: &str, value: &dyn std::fmt::Display| translation.flags.push(format!("--{flag}={value}"));
        match name {
            "h" | "help" => translation.usage = Some(USAGE),
            "incluster" => translation.in_cluster = value == "true",
            "autoclean" | "outter" => set(name, &value),
            "kubeconfig" if !value.is_empty() => set(name, &value),
            "master" if !value.is_empty() => {
                let url = if value.contains("://") {
                    value.into()
                } else {
                    format!("{}://{value}", if given.contains_key("kubeconfig") { "https" } else { "http" })
                };
                translation.server = Some(url.parse().map_err(|_| invalid("a URL"))?);
            }
            "restartlimit" => {
                set("restart-limit", &value.parse::<u32>().map_err(|_| invalid("a whole number, 0 or more"))?)
            }
            "thread" => {
                let threads = value.parse::<u32>().ok().filter(|threads| *threads > 0);
                set("workers", &threads.ok_or_else(|| invalid("a whole number above 0"))?.min(1000));
            }
            "loglevel" => {
                let level = value.parse::<i32>().map_err(|_| invalid("a number from 0 to 4"))?.clamp(0, 4);
                set("log-level", &["error", "error", "warn", "info", "debug"][level as usize]);
            }
            "max_load_desired" => {
                let share =
                    value.parse::<f64>().ok().filter(|share| *share > 0.0).ok_or_else(|| invalid("a share above 0"))?;
                set("max-load", &share.min(1.0));
                translation.warnings.extend((share > 1.0).then(|| {
                    format!("-max_load_desired {share} is taken as 1: pods beyond that could not be scheduled")
                }));
            }
            _ => {}
        }
    }
    if !rest.is_empty() {
        translation.warnings.push(format!(
            "ignoring {:?}, as the Paddle operator did; a switch takes its value as in -autoclean=false",
            rest.join(" ")
        ));
    }
    Ok(translation)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Option<Result<OldCommandLine, String>> {
        translate(&line.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn the_old_flags_follow_gos_syntax() {
        for (old, new) in [
            (
                "-kubeconfig F -autoclean -max_load_desired=0.9 -restartlimit 3 -outter",
                "--autoclean=true --kubeconfig=F --max-load=0.9 --outter=true --restart-limit=3",
            ),
            ("--thread 2 -thread=4 --loglevel 2", "--log-level=warn --workers=4"),
            ("-autoclean=F -kubeconfig=", "--autoclean=false"),
            ("-autoclean false -outter", "--autoclean=true"),
            ("-outter -- -autoclean", "--outter=true"),
            ("-kubeconfig -autoclean", "--kubeconfig=-autoclean"),
            (
                "-v 4 -logtostderr -vmodule=a=1 -alsologtostderr=true -stderrthreshold INFO -log_dir /x -log_backtrace_at f:1",
                "",
            ),
            ("-max_load_desired 1.5", "--max-load=1"),
        ] {
            assert_eq!(read(old).unwrap().unwrap().flags.join(" "), new, "{old}");
        }
    }

    #[test]
    fn what_is_not_acted_on_is_reported() {
        assert!(read("-autoclean false -outter").unwrap().unwrap().warnings[0].contains("\"false -outter\""));
        for (old, words) in [
            ("-autoclean -max-load-desired 1", "-max-load-desired is not a flag"),
            ("--kubeconfig F jobs", "a command goes before its flags"),
            ("-autoclean=yes", "true or false"),
            ("-restartlimit", "needs a value"),
            ("-restartlimit -1", "0 or more"),
            ("-max_load_desired NaN", "a share above 0"),
        ] {
            assert!(read(old).unwrap().unwrap_err().contains(words), "{old}");
        }
    }

    #[test]
    fn todays_commands_never_start_the_daemon_by_accident() {
        for line in ["run --autoclean", "--help", "-h", "--version", "-", "--"] {
            assert_eq!(read(line), None, "{line}");
        }
    }
}
