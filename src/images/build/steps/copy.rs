//! `COPY` and `ADD`.
//!
//! A large copy from the context becomes several layers, so that an edit costs as much as the edit
//! and not as much as the copy: its libraries, its other files, and for each what has changed since.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::Steps;
use crate::images::build::buildah::Failed;
use crate::images::build::context::listing::{Content, Form, Selection};
use crate::images::build::context::view::{self, File};
use crate::images::build::context::{clean, has_wildcards, mode, table};
use crate::images::build::dockerfile::step::{Supplier, Transfer, is_url};
use crate::images::build::layer::{Layer, SCRATCH, flag, is_octal};
use crate::images::build::origins::LIBRARY_FOLDERS;
use crate::k8s::json::Fields;
use crate::sys::files;

/// From this many files on, copying them all takes longer than starting buildah once more.
const MANY_FILES: usize = 1000;
/// Beyond either, the changes get no layer of their own, and all is copied afresh.
const MAX_CHANGED_FILES: usize = 500;
const MAX_CHANGED_BYTES: u64 = 32 << 20;
/// In the inventory of a full copy, the state of a file that has been edited since. No file has it.
const EDITED: table::Digest = [0xff; 32];

impl Steps<'_> {
    /// Adds a step to a layer and makes that. It gives the layer that comes next.
    pub(super) async fn copy(&mut self, mut layer: Layer, transfer: &Transfer) -> Result<Layer> {
        if !is_octal(&transfer.mode) {
            mode::apply(&transfer.mode, 0, false)?;
        }
        let (urls, sources): (Vec<_>, Vec<_>) = transfer.sources.iter().cloned().partition(|it| is_url(it));
        ensure!(transfer.checksum.is_empty() || sources.is_empty(), "--checksum is only for a URL");
        if !urls.is_empty() || !transfer.documents.is_empty() {
            make_folders(&mut layer, transfer, false)?;
        }
        if !urls.is_empty() {
            layer = self.download(layer, transfer, &urls).await?;
        }
        if transfer.from != Supplier::Context && !sources.is_empty() {
            make_folders(&mut layer, transfer, false)?;
            layer = self.copy_from_snapshot(layer, transfer).await?;
        } else if !sources.is_empty() {
            let form = match transfer {
                Transfer { keeps_parents: true, .. } => Form::WithParents,
                Transfer { unpacks: true, .. } => Form::Apart,
                _ => Form::Merged,
            };
            let listing = self.read(Selection { form, sources, excludes: transfer.excludes.clone() }).await?;
            // Not so for the folder that an archive is unpacked into.
            if listing.has_a_folder() || listing.count() > 0 && !transfer.unpacks {
                make_folders(&mut layer, transfer, listing.has_a_folder())?;
            }
            // Docker copies each match of a pattern to the one name, so the last stays, unless that is a folder.
            let has_one_name = transfer.sources.len() == 1 && !transfer.destination.ends_with('/');
            let in_turn = has_one_name && listing.count() > 1 && !listing.has_a_folder();
            layer = self.copy_content(layer, transfer, listing.content()?, in_turn).await?;
        }
        if !transfer.documents.is_empty() {
            let mut files = vec![File::folder(b"0".to_vec())];
            for (name, text) in &transfer.documents {
                let name = Path::new(name).file_name().context("its here-document has no name")?;
                files.push(File::text(format!("0/{}", name.display()).into_bytes(), text));
            }
            layer = self
                .copy_content(layer, transfer, &Content::new(vec![files.len() == 2], files), false)
                .await?;
        }
        Ok(layer)
    }

    async fn copy_content(
        &mut self,
        mut layer: Layer,
        transfer: &Transfer,
        content: &Content,
        in_turn: bool,
    ) -> Result<Layer> {
        if content.parts.is_empty() {
            return Ok(layer);
        }
        let part = |(index, is_file): (usize, &bool)| format!("{index}{}", if *is_file { "/*" } else { "" });
        let sources = if in_turn {
            vec!["*/*".to_owned()]
        } else {
            content.parts.iter().enumerate().map(part).collect()
        };
        let mut copy = Layer::default();
        let may_unpack = transfer.unpacks && content.parts.contains(&true);
        if may_unpack {
            copy.copy("ADD", transfer, &sources);
        } else {
            // From its main context, buildah would drop the set-user-id bits.
            let owner = Some(transfer.owner.clone()).filter(|it| !it.is_empty()).unwrap_or("0:0".to_owned());
            copy.copy("COPY --from=files", &Transfer { owner, ..transfer.clone() }, &sources);
        }
        let whole = with(&layer, &copy, format!("{} {}", content.digest, transfer.mode));
        if let Some(snapshot) = self.recall(&whole.key())? {
            return Ok(Layer::on(&snapshot));
        }

        let mut changed_modes = Vec::new();
        for file in content.files.iter().filter(|_| !is_octal(&transfer.mode)) {
            let is_kept = file.is_link() || !file.path.contains(&b'/');
            let mode = if is_kept {
                file.mode
            } else {
                mode::apply(&transfer.mode, file.mode, view::is_folder(file.mode))?
            };
            changed_modes.push(File { mode, ..file.clone() });
        }
        let all = Vec::from_iter(if changed_modes.is_empty() { &content.files } else { &changed_modes });
        if may_unpack && !transfer.owner.is_empty() {
            let snapshot = self.unpacked(transfer, content, &all).await?;
            layer.copy(
                &format!("COPY --from={snapshot}"),
                &Transfer { mode: String::new(), ..transfer.clone() },
                &sources,
            );
            return Ok(Layer::on(&self.cached(&layer, &[]).await?));
        }
        if in_turn || content.parts != [false] || all.len() < MANY_FILES {
            return Ok(Layer::on(&self.cached(&whole, &all).await?));
        }
        let is_library = |file: &File| {
            file.path
                .split(|byte| *byte == b'/')
                .any(|name| LIBRARY_FOLDERS.iter().any(|it| it.as_bytes() == name))
        };
        let libraries = view::subset(&all, is_library);
        let parts = match libraries.len() {
            ..MANY_FILES => vec![all],
            _ => vec![libraries, view::subset(&all, |file| !is_library(file))],
        };
        for files in parts.iter().filter(|files| files.len() > 1) {
            layer = Layer::on(&self.copy_changes(&layer, &copy, files).await?);
        }
        self.remember(&whole.key(), &layer.from)?;
        Ok(layer)
    }

    /// A snapshot of these files, in which each archive has become a folder of the same name. buildah would
    /// give no owner to what it unpacks, but gives one to what it copies from there.
    async fn unpacked(&mut self, transfer: &Transfer, content: &Content, files: &[&File]) -> Result<String> {
        let mut layer = Layer { inputs: vec![view::digest(files.iter().copied())], ..Layer::on(SCRATCH) };
        for (index, is_file) in content.parts.iter().enumerate() {
            let part = index.to_string();
            let file = files.iter().find(|file| *is_file && file.path().parent() == Some(Path::new(&part)));
            let (source, destination) = match file {
                Some(file) => (format!("{part}/*"), format!("/{}", file.path().display())),
                None => (part.clone(), format!("/{part}")),
            };
            layer.copy("ADD", &Transfer { destination, owner: String::new(), ..transfer.clone() }, &[source]);
        }
        self.cached(&layer, files).await
    }

    /// Copies only what differs from the last full copy of this step, if that is little and nothing is gone.
    async fn copy_changes(&mut self, layer: &Layer, copy: &Layer, files: &[&File]) -> Result<String> {
        let (cache, full) = (&self.buildah.cache, with(layer, copy, view::digest(files.iter().copied())));
        if files.len() < MANY_FILES {
            return self.cached(&full, files).await;
        }
        let slot = with(layer, copy, "the last full copy".to_owned()).key();
        let _lock = cache.lock_step(&slot).await?;
        if let Some(snapshot) = self.recall(&full.key())? {
            return Ok(snapshot);
        }
        let inventory = cache.memo(&slot).with_extension("files");
        if let Some((snapshot, mut before)) = cache.recall(&slot).zip(table::load(&inventory)) {
            let changed = view::subset(files, |file| !file.is_in(&before));
            let is_any_gone =
                files.iter().filter(|file| before.contains_key(&file.row().0)).count() < before.len();
            let bytes: u64 = changed.iter().map(|file| file.size).sum();
            if !is_any_gone && changed.len() <= MAX_CHANGED_FILES && bytes <= MAX_CHANGED_BYTES {
                // One that is changed back must get its new date too, or a cache mount's compiler would miss it.
                let is_first_change = |file: &&&File| {
                    !file.is_in(&before) && before.get(&file.row().0).is_some_and(|state| *state != EDITED)
                };
                let edited =
                    Vec::from_iter(changed.iter().filter(is_first_change).map(|file| (file.row().0, EDITED)));
                if !edited.is_empty() {
                    before.extend(edited);
                    table::store(&inventory, before)?;
                }
                let changes = with(&Layer::on(&snapshot), copy, view::digest(changed.iter().copied()));
                let snapshot =
                    if changed.is_empty() { snapshot } else { self.cached(&changes, &changed).await? };
                self.remember(&full.key(), &snapshot)?;
                return Ok(snapshot);
            }
        }
        let snapshot = self.cached(&full, files).await?;
        if !self.outcome.has_raced {
            // In this order, the snapshot is never named beside another's inventory.
            files::remove(&cache.memo(&slot))?;
            table::store(&inventory, files.iter().map(|file| file.row()))?;
            cache.remember(&slot, &snapshot)?;
        }
        Ok(snapshot)
    }

    async fn download(&mut self, mut layer: Layer, transfer: &Transfer, urls: &[String]) -> Result<Layer> {
        let checksum = (!transfer.checksum.is_empty()).then(|| flag("checksum", &transfer.checksum));
        // A download is a file that its owner alone may read and write.
        let mode = match is_octal(&transfer.mode) {
            true => transfer.mode.clone(),
            false => format!("{:o}", mode::apply(&transfer.mode, 0o600, false)?),
        };
        layer.copy(
            &format!("ADD {}", checksum.as_deref().unwrap_or_default()),
            &Transfer { mode, ..transfer.clone() },
            urls,
        );
        layer.has_network = true;
        let (step, key) = (layer.key(), checksum.map(|_| layer.key()));
        self.by_result(&layer, key, &step).await
    }

    async fn copy_from_snapshot(&mut self, layer: Layer, transfer: &Transfer) -> Result<Layer> {
        let mut snapshot = self.snapshot_of(&transfer.from);
        let sources = Vec::from_iter(transfer.sources.iter().map(|source| {
            let parts = source.split("/./").map(|part| clean(Path::new(part)).display().to_string());
            format!("/{}", Vec::from_iter(parts).join("/./"))
        }));
        if !is_octal(&transfer.mode) {
            snapshot = self.with_mode(&snapshot, &transfer.mode, &sources).await?;
        }
        let mut flags = Vec::from_iter(transfer.keeps_parents.then(|| "--parents".to_owned()));
        for (pattern, source) in
            transfer.excludes.iter().flat_map(|it| sources.iter().map(move |source| (it, source)))
        {
            // Docker matches below each source, and buildah from the snapshot's root.
            let (mark, pattern) = pattern.strip_prefix('!').map_or(("", &**pattern), |rest| ("!", rest));
            let mut folders = match source.split_once("/./") {
                pivot if transfer.keeps_parents => vec![pivot.map_or("", |(above, _)| above)],
                _ => vec![source.as_str()],
            };
            let (above, name) = source.rsplit_once('/').unwrap_or_default();
            folders.extend((has_wildcards(name) && !transfer.keeps_parents).then_some(above));
            for folder in folders {
                let whole = clean(Path::new(&format!("{folder}/{pattern}")));
                flags.push(flag("exclude", &format!("{mark}{}", whole.display())));
            }
        }
        let from = |snapshot: &str| {
            let mut layer = layer.clone();
            layer.copy(&format!("COPY --from={snapshot} {}", flags.join(" ")), transfer, &sources);
            layer
        };
        let copy = from(&snapshot);
        match self.by_result(&copy, Some(copy.key()), &from("any").key()).await {
            // For Docker, patterns that match nothing are no fault.
            Err(error)
                if error.downcast_ref().is_some_and(|it: &Failed| it.cause.contains("copier: stat: [")) =>
            {
                Ok(layer)
            }
            Err(error) => Err(match error.downcast::<Failed>() {
                Ok(failed) => {
                    let cause = failed.cause.rsplit("copier: stat: ").next().unwrap_or_default().to_owned();
                    Failed { cause, ..failed }.into()
                }
                Err(other) => other,
            }),
            next => next,
        }
    }

    /// Makes a layer whose files xianyun cannot see beforehand. If `step` has copied the same files before,
    /// that snapshot is used in its place, so that the steps after it are still in the cache.
    async fn by_result(&mut self, layer: &Layer, key: Option<String>, step: &str) -> Result<Layer> {
        let cache = &self.buildah.cache;
        let _lock = cache.lock_step(step).await?;
        if let Some(snapshot) = key.as_ref().map(|key| self.recall(key)).transpose()?.flatten() {
            return Ok(Layer::on(&snapshot));
        }
        let made = self.make(layer, &[]).await?;
        // buildah notes there a digest of the names, modes, owners and contents that it has copied.
        let config: Value = serde_json::from_str(&cache.stored(&made)?.config)?;
        let mut notes = config["history"].list().iter().rev().map(|entry| entry["created_by"].text());
        let note = notes.find(|it| {
            ["COPY ", "ADD "].iter().any(|word| it.starts_with(&format!("/bin/sh -c #(nop) {word}")))
        });
        let result = files::digest([step, note.unwrap_or(&made)]);
        let snapshot = cache.recall(&result).unwrap_or(made);
        for key in key.into_iter().chain([result]) {
            self.remember(&key, &snapshot)?;
        }
        Ok(Layer::on(&snapshot))
    }

    /// A snapshot in which these paths have a symbolic mode applied. buildah knows only octal ones.
    async fn with_mode(&mut self, snapshot: &str, mode: &str, paths: &[String]) -> Result<String> {
        const SCRIPT: &str = r#"umask 0; IFS=; mode=$1; shift; for path in $@; do [ ! -e "$path" ] || $0 chmod -R -- "$mode" "$path" || exit; done"#;
        let mut layer = Layer::on(snapshot);
        layer.busybox(
            SCRIPT,
            &Vec::from_iter([mode].into_iter().chain(paths.iter().map(String::as_str))),
            Vec::new(),
        )?;
        self.cached(&layer, &[]).await
    }
}

/// Docker gives an octal mode to the folders that it makes on the way to the files too. buildah gives them 755.
fn make_folders(layer: &mut Layer, transfer: &Transfer, copies_a_folder: bool) -> Result<()> {
    const SCRIPT: &str = r#"path=$1; while [ ! -e "$path" ] && [ ! -L "$path" ]; do top=$path; path=$($0 dirname "$path"); done; [ "$path" = "$1" ] || { $0 mkdir -p "$1" && $0 chown -R "$2" "$top" && $0 chmod -R "$3" "$top"; }"#;
    let Transfer { destination, owner, mode, .. } = transfer;
    let is_folder = copies_a_folder || destination.ends_with('/');
    let folder = if is_folder { destination } else { destination.rsplit_once('/').unwrap_or_default().0 };
    if u32::from_str_radix(mode, 8).is_ok_and(|mode| mode != 0o755) && !folder.trim_matches('/').is_empty() {
        let owner = match &**owner {
            "" => "0:0".to_owned(),
            both if both.contains(':') => both.to_owned(),
            number if number.parse::<u32>().is_ok() => format!("{number}:{number}"),
            name => format!("{name}:"),
        };
        layer.busybox(SCRIPT, &[folder, &owner, mode], Vec::new())?;
    }
    Ok(())
}

/// A layer with one more instruction, which reads the files with this digest.
fn with(layer: &Layer, copy: &Layer, digest: String) -> Layer {
    Layer { lines: [&layer.lines[..], &copy.lines].concat(), inputs: vec![digest], ..layer.clone() }
}
