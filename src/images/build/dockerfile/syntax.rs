//! From a Dockerfile's lines to its instructions.
//!
//! parse-dockerfile reads each instruction. It knows only some of the places where a here-document may
//! stand, and no quotes in flags, so those are set aside for it first.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use parse_dockerfile::{
    Command, Flag, HealthcheckArguments, Instruction as Parsed, JsonOrStringArray, Source, UnescapedString,
};

use super::{BuildError, words};

const KEYWORDS: &str = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN \
                        SHELL STOPSIGNAL USER VOLUME WORKDIR";
const MAX_INSTRUCTIONS: usize = 2000;
// Unicode keeps these two for a program's own use.
const HIDDEN_ARROWS: &str = "\u{fdd0}";
const HIDDEN_SPACE: &str = "\u{fdd1}";

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    /// In upper case.
    pub keyword: String,
    /// Each flag's name and value, without quotes. A flag that stands alone is `true`.
    pub flags: Vec<(String, String)>,
    /// A shell's command, and the rest of the line of `ENV` and its like, are one argument.
    pub arguments: Vec<String>,
    /// Whether a command is written as a JSON list.
    pub is_exec: bool,
    pub documents: Vec<Document>,
    /// As it is written, with its continuation lines joined.
    pub text: String,
    /// Its lines in the file, counted from 0, without its here-documents.
    pub lines: Range<usize>,
}

/// A here-document.
#[derive(Clone, Debug)]
pub struct Document {
    pub name: String,
    pub expands: bool,
    strips_tabs: bool,
    /// As it is written.
    pub body: String,
}

impl Document {
    pub fn content(&self) -> String {
        let lines = self.body.split_inclusive('\n');
        lines.map(|line| if self.strips_tabs { line.trim_start_matches('\t') } else { line }).collect()
    }
}

impl Instruction {
    pub fn line(&self) -> usize {
        self.lines.start + 1
    }

    /// Its text, followed by its here-documents.
    pub fn with_documents(&self, text: &str) -> String {
        self.documents.iter().fold(text.to_owned(), |all, it| format!("{all}\n{}{}", it.body, it.name))
    }
}

/// The character that an `# escape=` line chooses.
pub fn escape_character(lines: &[String]) -> Result<char, BuildError> {
    let head = lines.iter().take_while(|line| line.starts_with('#')).map(|line| format!("{line}\n"));
    let head = head.collect::<String>() + "FROM scratch";
    let parsed = parse_dockerfile::parse(&head).map_err(|it| BuildError::at(it.line(), format!("{it:#}")))?;
    Ok(parsed.parser_directives.escape.map_or('\\', |escape| escape.value.value))
}

pub fn instructions(lines: &[String], escape: char) -> Result<Vec<Instruction>, BuildError> {
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let next_from = |from: usize| (from..lines.len()).find(|&index| !is_blank(&lines[index]));
    let (mut found, mut end) = (Vec::new(), 0);
    while let Some(start) = next_from(end) {
        let (mut text, mut next) = (String::new(), Some(start));
        while let Some(index) = next {
            let continued = lines[index].trim_end_matches([' ', '\t']).strip_suffix(escape);
            let continued = continued.filter(|line| !line.ends_with(escape));
            text += continued.unwrap_or(&lines[index]);
            end = index + 1;
            next = continued.and_then(|_| next_from(end));
        }
        if text.trim().is_empty() {
            continue;
        }
        if found.len() == MAX_INSTRUCTIONS {
            return Err(BuildError::at(start + 1, format!("it has over {MAX_INSTRUCTIONS} instructions")));
        }
        let mut rest = &lines[end..];
        let instruction = read(text.trim(), &mut rest, escape)
            .map_err(|error| BuildError::at(start + 1, format!("{error:#}{}", unseen_character(&text))))?;
        found.push(Instruction { lines: start..end, ..instruction });
        end = lines.len() - rest.len();
    }
    Ok(found)
}

/// Names a character that looks like a space or like nothing, as text copied from a web page may have.
pub fn unseen_character(text: &str) -> String {
    let is_unseen = |c: &char| {
        !matches!(c, ' ' | '\t') && (c.is_whitespace() || c.is_control())
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}')
    };
    let Some(c) = text.chars().find(is_unseen) else { return String::new() };
    let name = if c == '\u{a0}' { "a no-break space" } else { "an invisible character" };
    format!("; the line has {name} (U+{:04X}), so type it again", u32::from(c))
}

/// Reads one instruction, and takes its here-documents from `rest`.
fn read(text: &str, rest: &mut &[String], escape: char) -> Result<Instruction> {
    let (word, mut tail) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    let keyword = word.to_uppercase();
    if !KEYWORDS.split(' ').any(|known| known == keyword) {
        let near = KEYWORDS.split(' ').find(|known| strsim::damerau_levenshtein(known, &keyword) == 1);
        let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
        bail!("{} is not an instruction{hint}", super::clip(word, 100));
    }
    tail = tail.trim_start_matches([' ', '\t']);
    if keyword == "ONBUILD" {
        let first = tail.split_whitespace().next().context("ONBUILD needs an instruction")?.to_uppercase();
        ensure!(!["ONBUILD", "FROM", "MAINTAINER"].contains(&&*first), "{first} cannot follow ONBUILD");
        let arguments = vec![read(tail, rest, escape)?.with_documents(tail)];
        return Ok(Instruction { keyword, arguments, text: text.to_owned(), ..Instruction::default() });
    }

    // The library would refuse `ENTRYPOINT []`, and CMD has the same forms.
    let mut line = format!("FROM scratch\n{} ", if keyword == "ENTRYPOINT" { "CMD" } else { &keyword });
    for flag in words::split(tail, escape).into_iter().take_while(|word| word.starts_with("--")) {
        line += &format!("{} ", flag.replace(' ', HIDDEN_SPACE));
        tail = tail[flag.len()..].trim_start();
    }
    let (documents, without) = match keyword.as_str() {
        "RUN" | "COPY" | "ADD" => take_documents(tail, rest)?,
        _ => (Vec::new(), String::new()),
    };
    let tail = if documents.is_empty() || keyword == "RUN" { tail } else { &without };
    line += &tail.replace("<<", HIDDEN_ARROWS);

    let parsed = parse_dockerfile::parse(&line).map_err(|error| match keyword.as_str() {
        "FROM" => anyhow::anyhow!("FROM takes an image, and then at most `AS NAME`"),
        _ => anyhow::anyhow!("{error:#}"),
    })?;
    let (flags, arguments, is_exec) = parts(parsed.instructions.get(1).context("it is empty")?)?;
    let restore = |text: &str| text.replace(HIDDEN_ARROWS, "<<").replace(HIDDEN_SPACE, " ");
    let flags = flags.iter().map(|Flag { name, value, .. }| {
        let value = value.as_ref().map_or("true".into(), |it| words::unquote(&restore(&it.value), escape));
        (name.value.to_string(), value)
    });
    let (flags, arguments) = (flags.collect(), arguments.into_iter().map(restore).collect());
    Ok(Instruction { keyword, flags, arguments, is_exec, documents, text: text.to_owned(), lines: 0..0 })
}

/// An instruction's flags, its arguments, and whether those are a command in JSON.
fn parts<'a, 't>(parsed: &'a Parsed<'t>) -> Result<(&'a [Flag<'t>], Vec<&'a str>, bool)> {
    let all = |words: &'a [UnescapedString<'t>]| Vec::from_iter(words.iter().map(|word| &*word.value));
    let command = |flags: &'a [Flag<'t>], command: &'a Command<'t>| match command {
        Command::Exec(words) => Ok((flags, all(&words.value), true)),
        Command::Shell(text) => Ok((flags, vec![text.value], false)),
        _ => bail!("its command has an unknown form"),
    };
    let copy = |sources: &'a [Source<'t>], destination: &'a UnescapedString<'t>| {
        let paths =
            sources.iter().filter_map(|it| if let Source::Path(path) = it { Some(path) } else { None });
        Vec::from_iter(paths.chain([destination]).map(|path| &*path.value))
    };
    let (flags, arguments): (&[Flag], Vec<&str>) = match parsed {
        Parsed::Run(it) => return command(&it.options, &it.arguments),
        Parsed::Cmd(it) => return command(&[], &it.arguments),
        Parsed::Healthcheck(it) => match &it.arguments {
            HealthcheckArguments::Cmd { arguments, .. } => return command(&it.options, arguments),
            _ => (&[], Vec::new()),
        },
        Parsed::From(it) => {
            let name = it.as_.iter().map(|(_, name)| &*name.value);
            (&it.options, [&*it.image.value].into_iter().chain(name).collect())
        }
        Parsed::Add(it) => (&it.options, copy(&it.src, &it.dest)),
        Parsed::Copy(it) => (&it.options, copy(&it.src, &it.dest)),
        Parsed::Expose(it) => (&[], all(&it.arguments)),
        Parsed::Shell(it) => (&[], all(&it.arguments)),
        Parsed::Volume(it) => match &it.arguments {
            JsonOrStringArray::Json(words) => (&[], all(&words.value)),
            JsonOrStringArray::String(words) => (&[], all(words)),
        },
        Parsed::Arg(it) => (&[], vec![&it.arguments.value]),
        Parsed::Env(it) => (&[], vec![&it.arguments.value]),
        Parsed::Label(it) => (&[], vec![&it.arguments.value]),
        Parsed::Maintainer(it) => (&[], vec![&it.name.value]),
        Parsed::Stopsignal(it) => (&[], vec![&it.arguments.value]),
        Parsed::User(it) => (&[], vec![&it.arguments.value]),
        Parsed::Workdir(it) => (&[], vec![&it.arguments.value]),
        _ => bail!("it is not supported"),
    };
    Ok((flags, arguments, false))
}

/// Takes the here-documents that these arguments open. Also gives the arguments with a bare `<<` for each.
fn take_documents(arguments: &str, rest: &mut &[String]) -> Result<(Vec<Document>, String)> {
    let (mut documents, mut without) = (Vec::new(), Vec::new());
    let mut all = words::split(arguments, '\\').into_iter();
    while let Some(word) = all.next() {
        let Some(opened) = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<") else {
            without.push(word);
            continue;
        };
        let (strips_tabs, attached) = opened.strip_prefix('-').map_or((false, opened), |name| (true, name));
        let written = if attached.is_empty() { all.next().unwrap_or_default() } else { attached };
        if written.is_empty() || written.contains('<') {
            continue;
        }
        let name = words::unquote(written, '\\');
        let is_end = |line: &String| name == if strips_tabs { line.trim_start_matches('\t') } else { line };
        let Some(end) = rest.iter().position(is_end) else {
            ensure!(
                rest.iter().all(|line| line.trim() != name),
                "the line {name} has spaces around it, so it does not end the here-document"
            );
            // As in `$((1 << 2))`.
            ensure!(
                attached.is_empty() && written.ends_with(|c: char| !c.is_alphabetic()),
                "no line {name} ends the here-document"
            );
            break;
        };
        let body = rest[..end].iter().map(|line| format!("{line}\n")).collect();
        documents.push(Document { name, expands: !written.contains(['"', '\'']), strips_tabs, body });
        without.push("<<");
        *rest = &rest[end + 1..];
    }
    Ok((documents, without.join(" ")))
}
