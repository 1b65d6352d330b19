//! `RUN`, with its mounts.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::Steps;
use crate::cluster::machine::subordinate_files::remove_tree;
use crate::images::build::context::listing::{Form, Listing, Selection};
use crate::images::build::context::{clean, table, view};
use crate::images::build::dockerfile::step::{Mount, MountType, Run, Supplier};
use crate::images::build::dockerfile::{Variables, variables_of};
use crate::images::build::layer::{Layer, SCRATCH, options_of, quoted};
use crate::sys::files;

impl Steps<'_> {
    /// Adds a step to a layer and makes that. It gives the layer that comes next.
    pub(super) async fn run(&mut self, mut layer: Layer, run: &Run) -> Result<Layer> {
        let (mut mounts, mut exports, mut listings) = (Vec::new(), String::new(), Vec::new());
        let mut locked = BTreeSet::new();
        for mount in &run.mounts {
            let Mount { id, source, target, .. } = mount;
            ensure!(
                ![id, source, target].iter().any(|it| it.contains(',')),
                "a comma in a mount is not supported"
            );
            let kind = if mount.kind == MountType::Cache { "cache" } else { "bind" };
            let start = match (mount.kind, &mount.from) {
                (MountType::Ssh, _) => {
                    ensure!(
                        !mount.is_required,
                        "an SSH mount is not supported, since a build gets no credential of the host; use a secret"
                    );
                    continue;
                }
                (MountType::Secret, _) => {
                    let Some(content) = self.secret(mount, &mut exports)? else { continue };
                    layer.secret_mount(content, target)
                }
                (MountType::Tmpfs, _) | (MountType::Bind, Supplier::Scratch) => {
                    format!("type=tmpfs,target={target}")
                }
                (MountType::Cache, Supplier::Context | Supplier::Scratch) => {
                    format!("type=cache,target={target}")
                }
                (_, Supplier::Context) => {
                    let selection = Selection {
                        form: Form::Mounted,
                        sources: vec![source.clone()],
                        excludes: Vec::new(),
                    };
                    layer.views.push(self.views.join(selection.key(self.context)));
                    let listing = self.read(selection).await?;
                    let content = listing.content()?;
                    layer.inputs.push(content.digest.clone());
                    let source = if content.parts == [true] { "0/file" } else { "0" };
                    listings.push(listing);
                    format!("type=bind,from=view{},source={source},target={target}", listings.len() - 1)
                }
                (_, other) => {
                    let source = clean(Path::new(source));
                    format!(
                        "type={kind},from={},source=/{},target={target}",
                        self.snapshot_of(other),
                        source.display()
                    )
                }
            };
            // buildah makes a cache's folder under the umask 022.
            let is_masked = |mode: &&String| u32::from_str_radix(mode, 8).is_ok_and(|mode| mode & 0o022 != 0);
            let mode = mount.options.iter().rfind(|(name, _)| name == "mode").map(|(_, mode)| mode);
            if let Some(mode) =
                mode.filter(is_masked).filter(|_| mount.kind == MountType::Cache && !mount.is_read_only)
            {
                let same = start.clone() + &options_of(mount, &mut BTreeSet::new());
                layer.busybox(r#"$0 chmod "$1" "$2""#, &[mode, target], vec![same])?;
            }
            mounts.push(start + &options_of(mount, &mut locked));
        }
        let own = Vec::from_iter(run.mounts.iter().filter_map(Mount::cache));
        self.outcome.caches_ahead.drain(..own.len());
        // A later step may count on what this one leaves there, as `pnpm install --offline` does on `pnpm fetch`.
        if self.outcome.caches_ahead.iter().any(|later| own.contains(&later.as_str())) {
            layer.inputs.push(self.buildah.id_of_cache_mounts()?);
        }
        let inherited = match layer.from.as_str() {
            SCRATCH => Variables::from([("PATH".to_owned(), String::new())]),
            snapshot => variables_of(&self.buildah.cache.stored(snapshot)?.settings()),
        };
        layer.run(run, mounts, &exports, &inherited);
        if let Some(snapshot) = self.recall(&layer.key())? {
            return Ok(Layer::on(&snapshot));
        }
        for (folder, listing) in layer.views.iter().zip(listings) {
            self.outcome.has_raced |= !refresh(folder, listing).await?;
        }
        Ok(Layer::on(&self.cached(&layer, &[]).await?))
    }

    /// The content of a secret mount's file, if it has one. Its variable is added to `exports`.
    fn secret(&self, mount: &Mount, exports: &mut String) -> Result<Option<&[u8]>> {
        let (id, secret) = (&mount.id, self.secrets.0.get(&mount.id));
        ensure!(
            secret.is_some() || !mount.is_required,
            "it requires the secret {id}; add `secrets: {{{id}: {{file: PATH}}}}` to the build"
        );
        let Some(secret) = secret else { return Ok(None) };
        if let Some(name) = &mount.variable {
            let value = str::from_utf8(secret).ok().filter(|text| !text.contains('\0'));
            let value =
                value.with_context(|| format!("the secret {id} is not text, so it cannot be a variable"))?;
            *exports += &format!("export {}={}\n", quoted(name), quoted(value));
        }
        Ok((!mount.target.is_empty()).then_some(secret.as_slice()))
    }
}

/// Brings a bind mount's folder up to date by copying only what has changed. It gives `false` if a file raced.
async fn refresh(folder: &Path, listing: Arc<Listing>) -> Result<bool> {
    let inventory = folder.with_extension("files");
    let before = table::load(&inventory).filter(|_| folder.exists());
    // While it is missing, nothing is known of the folder.
    files::remove(&inventory)?;
    let update = |before: table::Table| {
        let (folder, listing) = (folder.to_owned(), listing.clone());
        files::blocking(move || view::update(&folder, &before, &listing.content()?.files))
    };
    let updated = match before {
        Some(before) => update(before).await.ok(),
        None => None,
    };
    let is_exact = match updated {
        Some(is_exact) => is_exact,
        None => {
            remove_tree(folder).await?;
            update(table::Table::new()).await?
        }
    };
    if is_exact {
        table::store(&inventory, listing.content()?.files.iter().map(view::File::row))?;
    }
    Ok(is_exact)
}
