//! Bearer tokens: where they come from, and whom each one names.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::errors::{AuthError, TokenFileError};
use crate::app::App;
use crate::server::{Caller, random};
use crate::settings::Settings;
use crate::{environment, files, text};

/// The caller of a token that was given no name.
const DEFAULT_CALLER: &str = "default";
pub(super) const SHORT_TOKEN: usize = 16;
const MAX_TOKEN_BYTES: usize = 4096;

pub(super) enum Auth {
    Open,
    PassThrough,
    Tokens { known: Vec<Known>, sources: String },
}

pub(super) struct Known {
    token: String,
    /// Digests are compared, so that not even a token's length shows in the time taken.
    digest: [u8; 32],
    caller: Arc<Caller>,
}

impl Known {
    fn new(name: &str, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            digest: Sha256::digest(token).into(),
            caller: caller(name.to_owned(), None),
        }
    }
}

impl Auth {
    pub(super) fn new(app: &App, settings: &Settings, no_auth: bool) -> Result<Self, AuthError> {
        let variable = app.token_variable();
        let from_variable = environment::variable(&variable);
        if app.pass_bearer_through {
            let own_tokens =
                settings.token_file.as_ref().map(|_| "token_file").or(from_variable.map(|_| &*variable));
            return match (no_auth, own_tokens) {
                (true, _) => Err(AuthError::OpenWithPassThrough),
                (_, Some(source)) => Err(AuthError::TokensWithPassThrough(source.to_owned())),
                _ => Ok(Self::PassThrough),
            };
        }
        if no_auth {
            return Ok(Self::Open);
        }

        let (mut known, mut sources) = (Vec::new(), Vec::new());
        if let Some(token) = from_variable {
            let token = token.to_str().map(str::trim).filter(|token| is_token(token));
            let token = token.ok_or_else(|| AuthError::BadVariable { variable: variable.clone() })?;
            known.push(Known::new(DEFAULT_CALLER, token));
            sources.push(variable.clone());
        }
        if let Some(file) = &settings.token_file {
            read_token_file(file, &mut known)
                .map_err(|source| AuthError::File { path: file.clone(), source })?;
            sources.push(file.display().to_string());
        }
        if known.is_empty() {
            let file = files::state_folder(&app.name)
                .ok_or_else(|| AuthError::NoHome { variable: variable.clone() })?
                .join("token");
            let token = own_token(&file).map_err(|source| AuthError::Store {
                path: file.clone(),
                variable,
                source,
            })?;
            known.push(Known::new(DEFAULT_CALLER, &token));
            sources.push(file.display().to_string());
        }
        Ok(Self::Tokens { known, sources: sources.join(" or ") })
    }

    pub(super) fn tokens(&self) -> Vec<&str> {
        match self {
            Self::Tokens { known, .. } => known.iter().map(|known| known.token.as_str()).collect(),
            Self::Open | Self::PassThrough => Vec::new(),
        }
    }

    pub(super) fn summary(&self) -> String {
        match self {
            Self::Open => "No token is asked for: every user of this machine can call the tools".into(),
            Self::PassThrough => "Each request needs the caller's own key as its bearer token".into(),
            Self::Tokens { sources, .. } => format!("Each request needs the bearer token in {sources}"),
        }
    }

    pub(super) fn caller(&self, headers: &HeaderMap) -> Result<Arc<Caller>, &'static str> {
        match self {
            Self::Open => Ok(caller("anonymous".into(), None)),
            Self::PassThrough => {
                let key = bearer(headers)?;
                Ok(caller(format!("key:{}", text::hex(&Sha256::digest(key)[..16])), Some(key.to_owned())))
            }
            Self::Tokens { known, .. } => {
                let digest = Sha256::digest(bearer(headers)?);
                let found = known.iter().fold(None, |found, known| {
                    if bool::from(known.digest[..].ct_eq(&digest[..])) { Some(known) } else { found }
                });
                found
                    .map(|known| known.caller.clone())
                    .ok_or("the bearer token is not one that this server knows")
            }
        }
    }
}

fn caller(name: String, credential: Option<String>) -> Arc<Caller> {
    Arc::new(Caller { name, credential })
}

fn bearer(headers: &HeaderMap) -> Result<&str, &'static str> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let only = values.next().filter(|_| values.next().is_none());
    match only.and_then(|value| value.to_str().ok()?.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && is_token(token.trim()) => {
            Ok(token.trim())
        }
        _ => Err("send one header `Authorization: Bearer TOKEN`"),
    }
}

fn is_token(token: &str) -> bool {
    (1..=MAX_TOKEN_BYTES).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Taken as written, such a line would let in anyone who can guess a word.
fn is_probably_a_name(first: &str, second: &str) -> bool {
    second.eq_ignore_ascii_case("token") || (second.len() < SHORT_TOKEN && first.len() >= SHORT_TOKEN)
}

fn read_token_file(path: &Path, known: &mut Vec<Known>) -> Result<(), TokenFileError> {
    let text = files::read_text(path)?;
    let mut seen: HashSet<_> = known.iter().map(|known| known.digest).collect();
    let before = known.len();
    for (words, line) in text.lines().map(str::split_whitespace).zip(1..) {
        match words.take_while(|word| !word.starts_with('#')).collect::<Vec<_>>()[..] {
            [] => continue,
            [name, token] if is_probably_a_name(name, token) => return Err(TokenFileError::Heading { line }),
            [name, token] if is_token(token) => known.push(Known::new(name, token)),
            [_, _] => return Err(TokenFileError::BadToken { line }),
            _ => return Err(TokenFileError::BadLine { line }),
        }
        if !seen.insert(known[known.len() - 1].digest) {
            return Err(TokenFileError::Repeated { line });
        }
    }
    if known.len() == before { Err(TokenFileError::Empty) } else { Ok(()) }
}

/// The token that this user's servers share, made by the first of them.
fn own_token(path: &Path) -> io::Result<String> {
    let mut file = files::open_private(path)?;
    file.lock()?;
    let mut stored = String::new();
    file.read_to_string(&mut stored)?;
    match stored.trim_start_matches('\u{feff}').trim() {
        "" => {
            let token = text::hex(&random::<32>());
            writeln!(file, "{token}")?;
            Ok(token)
        }
        token if is_token(token) => Ok(token.to_owned()),
        _ => Err(io::Error::other("it holds something else; delete it to get a new token")),
    }
}
