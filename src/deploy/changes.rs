//! What differs between a deployer's files and the cluster. `diff` shows it, the risks are found
//! in it, `deploy` carries it out, and `verify` wants it empty.
//!
//! The ledger has a digest of each object as it was sent, and one of it as it was stored. While
//! both still match, the object is known to be unchanged without a dry run.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use super::declared::Declared;
use super::ledger::{Baseline, Borrowed, Entry, Progress};
use super::leftovers::{self, Leftover};
use super::live::{self, Live};
use super::ownership::{self, FieldSet, KUBECTL_NOTES, Owners, RESTARTED_AT};
use super::source::helm::{self, Release};
use super::stamps::{self, MADE_BY};
use super::write::{self, Write};
use super::{DeployerSnapshot, Environment, volumes};
use crate::k8s::api::{self, status_of};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{Id, Object};
use crate::sys::files;

/// How one object stands to its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Same,
    /// The cluster lacks it, or is deleting it.
    Missing,
    /// It must be deleted and made anew: a Job or bare pod, or a helm hook's namesake.
    Replaced,
    /// The files differ from what was last sent.
    Edited,
    /// The cluster holds something else than the files say.
    Drifted,
    /// The ledger cannot vouch for it. [`Changes::settle`] makes it `Same` or `Drifted`.
    Unsure,
    /// A helm hook, which is made anew whenever the release is upgraded.
    Hook,
}

/// What is known of one of [`Changes::objects`].
pub struct Comparison {
    pub state: State,
    /// A digest of the object, for the ledger.
    sent: String,
    is_autoscaled: bool,
    /// Whether it is not yet on record as this deployer's.
    is_unclaimed: bool,
}

pub struct Changes<'a> {
    pub env: &'a Environment,
    pub deployer: &'a DeployerSnapshot,
    pub release: Option<Release<'a>>,
    /// The ledger as it was before.
    pub entry: Entry,
    /// Stamped, as they are sent.
    pub objects: Vec<Object>,
    /// For each object, what the cluster holds under its name.
    live: Vec<Option<Live>>,
    pub comparisons: Vec<Comparison>,
    pub borrowed: Vec<Borrowed>,
    /// What helm deletes on upgrading.
    pub pruned_by_helm: Vec<Id>,
    /// What else earlier deploys made, and no files hold any more.
    pub leftovers: Vec<Leftover>,
    /// Whether the deploy deletes the leftovers.
    pub prunes: bool,
    /// The claims for whose sake its Jobs run again.
    pub new_volumes: Vec<Id>,
}

impl<'a> Changes<'a> {
    /// Compares rendered objects with the cluster. It only reads.
    pub async fn find(
        env: &'a Environment,
        deployer: &'a DeployerSnapshot,
        mut objects: Vec<Object>,
        declared: &Declared,
    ) -> Result<Self> {
        let entry = Entry::load(&env.cluster, &deployer.name)?.unwrap_or_default();
        let release = deployer.release(env);
        let ids: Vec<Id> = objects.iter().map(|object| object.id.clone()).collect();
        let (live, mut leftovers, new_volumes) = tokio::try_join!(
            Live::read_all(&env.api, &ids),
            leftovers::find(env, &deployer.name, &entry, &ids, declared),
            volumes::made_anew(&env.api, &entry, &objects)
        )?;
        let mut pruned_by_helm = Vec::new();
        if let Some(release) = &release {
            let pruned = release.pruned_by_upgrade(&objects).await?.into_iter();
            let has_moved = |live: &Value| stamps::is_ours(&env.project, live) && !release.made(live);
            pruned_by_helm.extend(pruned.filter(|(_, live)| !has_moved(live)).map(|(id, _)| id));
            let keys: HashSet<_> = pruned_by_helm.iter().map(Id::key).collect();
            leftovers.retain(|leftover| !keys.contains(&leftover.id.key()));
        }
        let prunes = declared.may_prune(deployer.config.prune);
        let pruned = leftovers.iter().filter(|_| prunes).map(|leftover| &leftover.id);
        let doomed: Vec<&Id> = pruned.chain(&pruned_by_helm).collect();

        for (object, live) in objects.iter_mut().zip(&live) {
            write::drop_server_fields(&mut object.body);
            if let Some(live) = &live.as_ref().filter(|_| object.id.is_configuration()).map(Live::value) {
                let was_edited =
                    entry.baseline(&object.id).is_some_and(|it| it.stored != stored(&entry, live, it));
                stamps::note_restoration(object, live, was_edited);
            }
        }
        let borrowed = stamps::stamp(env, &mut objects, &entry, declared, &doomed).await?;
        let is_expected = |index: usize, count| {
            count == objects[index].body["spec"]["replicas"].as_i64().unwrap_or(1)
                && entry.baseline(&ids[index]).is_none_or(|baseline| baseline.replicas == Some(count))
        };
        let autoscaled = live::autoscaled(&env.api, &ids, &live, is_expected).await?;
        let (objects, live, entry, digests) = files::blocking(move || {
            let digest = |((object, live), is_autoscaled): ((&Object, &Option<Live>), bool)| {
                let stands =
                    (entry.baseline(&object.id).zip(live.as_ref())).is_some_and(|(baseline, live)| {
                        matches_baseline(&entry, &live.value(), baseline, is_autoscaled)
                    });
                (short_digest(&object.body), stands, is_autoscaled)
            };
            let digests: Vec<_> = objects.iter().zip(&live).zip(autoscaled).map(digest).collect();
            (objects, live, entry, digests)
        })
        .await;
        let mut changes = Self {
            env,
            deployer,
            release,
            entry,
            objects,
            live,
            comparisons: Vec::new(),
            borrowed,
            pruned_by_helm,
            leftovers,
            prunes,
            new_volumes,
        };
        for (index, (sent, stands, is_autoscaled)) in digests.into_iter().enumerate() {
            let live = changes.live(index);
            let state = changes.compare(index, live.as_ref(), &sent, stands);
            let is_ours =
                changes.is_hook(index) || live.as_ref().is_none_or(|live| changes.is_ours(index, live));
            let maker = stamps::maker(&env.project, &deployer.name);
            let is_unclaimed = changes.entry.baseline(&changes.objects[index].id).is_none()
                || (is_ours && live.is_some_and(|live| live.annotation(MADE_BY) != maker));
            changes.comparisons.push(Comparison { state, sent, is_autoscaled, is_unclaimed });
            if is_ours {
                changes.objects[index].annotate(MADE_BY, &maker);
            }
        }
        Ok(changes)
    }

    /// What the cluster holds under an object's name.
    pub fn live(&self, index: usize) -> Option<Value> {
        self.live[index].as_ref().map(Live::value)
    }

    /// Whether the project made a live object, even if `kubectl replace` has dropped the mark of that.
    fn is_ours(&self, index: usize, live: &Value) -> bool {
        let baseline = self.entry.baselines.get(&self.objects[index].id.text_key());
        stamps::is_ours(&self.env.project, live) || baseline.is_some_and(|it| it.made == live.uid())
    }

    /// `stands` says that the live object matches its baseline.
    fn compare(&self, index: usize, live: Option<&Value>, sent: &str, stands: bool) -> State {
        let object = &self.objects[index];
        if self.is_hook(index) {
            let is_anothers = live.zip(self.release.as_ref()).is_some_and(|(live, it)| !it.made(live));
            return if is_anothers { State::Replaced } else { State::Hook };
        }
        let Some(live) = live else { return State::Missing };
        let must_run_again = !self.new_volumes.is_empty()
            && volumes::is_job(&object.id)
            && stamps::is_ours(&self.env.project, live);
        if must_run_again || stamps::must_replace(&self.env.project, object, live) {
            return State::Replaced;
        } else if live.is_terminating() {
            return State::Missing;
        } else if self.is_made_once(index) {
            return State::Same;
        }
        match self.entry.baseline(&object.id) {
            Some(baseline) if baseline.sent != sent => State::Edited,
            Some(_) if stands => State::Same,
            _ => State::Unsure,
        }
    }

    pub fn is_hook(&self, index: usize) -> bool {
        self.release.is_some() && self.objects[index].is_helm_hook()
    }

    /// Whether helm makes it and never changes it.
    pub fn is_made_once(&self, index: usize) -> bool {
        self.release.is_some() && helm::is_in_crds_folder(&self.objects[index])
    }

    pub fn manager(&self) -> &'static str {
        ownership::manager(self.release.is_some())
    }

    /// The time up to which changes by hand to an object are not the deployer's to undo. An object
    /// that the project did not make keeps all that it had when it was last applied.
    pub fn accepted_until(&self, index: usize) -> String {
        if let Some(baseline) = self.entry.baselines.get(&self.objects[index].id.text_key()) {
            return baseline.accepted_until.clone();
        }
        let Some(live) = self.live(index).filter(|live| !stamps::is_ours(&self.env.project, live)) else {
            return String::new();
        };
        let applied = ownership::last_written_by(&live, self.manager());
        applied.or_else(|| ownership::last_edited_by_hand(&live)).unwrap_or_default().to_owned()
    }

    pub fn write<'w>(&'w self, index: usize, body: &'w Value) -> Write<'w> {
        let Comparison { state, is_autoscaled, .. } = self.comparisons[index];
        Write {
            api: &self.env.api,
            body,
            live: self.live(index).filter(|_| state != State::Replaced),
            manager: self.manager(),
            accepted_until: self.accepted_until(index),
            is_autoscaled,
        }
    }

    /// What a deploy would store, from dry runs.
    pub async fn preview(&self, index: usize) -> Result<Value> {
        let mut object = Cow::Borrowed(&self.objects[index]);
        if let Some(release) = &self.release {
            release.mark(object.to_mut());
        }
        self.write(index, &object.body).preview().await
    }

    /// Whether a deploy would leave an [`State::Unsure`] object as it is, given its [`Self::preview`].
    /// While its files are unchanged, what a controller or an autoscaler has set does not count.
    pub fn is_same(&self, index: usize, preview: &Value) -> bool {
        let Some(live) = &self.live(index) else { return false };
        let is_unedited = self.entry.baseline(&self.objects[index].id).is_some()
            || self.entry.inputs == self.deployer.digest();
        let owners = Owners { live, manager: self.manager(), accepted_until: &self.accepted_until(index) };
        let mut excused = FieldSet::default();
        if is_unedited {
            excused = owners.by_controllers();
            if self.comparisons[index].is_autoscaled {
                excused.insert(live, &["spec", "replicas"]);
            }
        }
        let mut kept = owners.ours();
        if self.comparisons[index].is_autoscaled {
            kept.remove(&["spec", "replicas"]);
        }
        let [before, after] = [live, preview].map(|object| {
            let mut object = comparable(object);
            excused.strip(&mut object, &kept);
            object
        });
        before == after
    }

    /// Finds out about those of the [`State::Unsure`] objects that `wanted` picks, by their index.
    pub async fn settle(&mut self, wanted: impl Fn(&Self, usize) -> bool) -> Result<()> {
        let this = &*self;
        let mut previews = Vec::new();
        for index in this.in_state(State::Unsure).filter(|&index| wanted(this, index)) {
            previews.push(async move {
                match Box::pin(this.preview(index)).await {
                    Ok(preview) if this.is_same(index, &preview) => Ok((index, State::Same)),
                    // What the cluster refuses is not what it holds, and applying it says why.
                    Err(error) if status_of(&error).is_none() => Err(error),
                    _ => Ok((index, State::Drifted)),
                }
            });
        }
        for (index, state) in api::each(previews).await? {
            self.comparisons[index].state = state;
        }
        Ok(())
    }

    pub fn in_state(&self, state: State) -> impl Iterator<Item = usize> + '_ {
        (0..self.objects.len()).filter(move |&index| self.comparisons[index].state == state)
    }

    /// Whether the deploy sends an object: it differs, or is not yet on record as this deployer's.
    pub fn is_sent(&self, index: usize) -> bool {
        match self.comparisons[index].state {
            State::Hook => false,
            State::Same => self.comparisons[index].is_unclaimed && !self.is_made_once(index),
            State::Missing | State::Replaced | State::Edited | State::Drifted | State::Unsure => true,
        }
    }

    /// A digest of the release's hooks.
    pub fn hooks_digest(&self) -> String {
        let hooks = (0..self.objects.len()).filter(|&index| self.is_hook(index));
        files::digest(hooks.map(|index| &self.comparisons[index].sent))
    }

    /// Whether helm has anything to do. If it runs, so do the chart's hooks.
    pub fn upgrades_release(&self) -> bool {
        self.release.is_some()
            && (!matches!(self.entry.progress, Progress::Applied | Progress::RolledOut)
                || self.entry.inputs != self.deployer.digest()
                || self.entry.helm.as_ref().is_none_or(|helm| helm.hooks != self.hooks_digest())
                || !self.pruned_by_helm.is_empty()
                || !self.new_volumes.is_empty()
                || (0..self.objects.len()).any(|index| self.is_sent(index)))
    }

    /// The ledger's record of an object, given what the cluster now stores.
    pub fn baseline(&self, index: usize, stored: &Value) -> Baseline {
        let mut baseline = Baseline {
            sent: self.comparisons[index].sent.clone(),
            accepted_until: self.accepted_until(index),
            ..Baseline::default()
        };
        if !self.objects[index].body.annotation(MADE_BY).is_empty() {
            stored.uid().clone_into(&mut baseline.made);
        }
        baseline.observe(stored, self.manager());
        baseline
    }
}

impl Baseline {
    /// Takes what the cluster stores for right.
    pub fn observe(&mut self, live: &Value, manager: &str) {
        self.stored = digest_of_stored(Owners { live, manager, accepted_until: &self.accepted_until });
        self.replicas = live::replicas(live);
    }

    /// Likewise for what kubectl has done to it: that was the project's own hook or Job.
    pub fn accept(&mut self, live: &Value, manager: &str) {
        ownership::last_edited_by_hand(live).unwrap_or_default().clone_into(&mut self.accepted_until);
        self.observe(live, manager);
    }
}

/// Whether a live object is as a deploy last found or left it, but for what programs add.
pub fn matches_baseline(entry: &Entry, live: &Value, baseline: &Baseline, is_autoscaled: bool) -> bool {
    (is_autoscaled || baseline.replicas == live::replicas(live))
        && baseline.stored == stored(entry, live, baseline)
}

fn stored(entry: &Entry, live: &Value, baseline: &Baseline) -> String {
    digest_of_stored(Owners { live, manager: entry.manager(), accepted_until: &baseline.accepted_until })
}

fn digest_of_stored(owners: Owners<'_>) -> String {
    let mut object = comparable(owners.live);
    let foreign = owners.foreign();
    if !foreign.is_empty() {
        foreign.strip(&mut object, &owners.ours().union(&owners.by_hand()));
    }
    if live::replicas(&object).is_some() {
        json::remove(&mut object, "/spec", |key| key == "replicas");
    }
    short_digest(&object)
}

fn short_digest(value: &Value) -> String {
    files::digest([value.to_string()])[..32].to_owned()
}

/// An object without its status and what the cluster, kubectl and xianyun note about it.
pub fn comparable(object: &Value) -> Value {
    let without = |value: &Value, keys: &[&str]| -> Value {
        let fields = value.as_object().into_iter().flatten().filter(|(key, _)| !keys.contains(&key.as_str()));
        fields.map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let mut copy = without(object, &["status", "metadata"]);
    let noted = ["managedFields", "resourceVersion", "generation", "creationTimestamp", "uid"];
    copy["metadata"] = without(&object["metadata"], &noted);
    for metadata in ["/metadata", "/spec/template/metadata"] {
        let annotations = format!("{metadata}/annotations");
        json::remove(&mut copy, &annotations, |key| {
            [MADE_BY, RESTARTED_AT].contains(&key) || KUBECTL_NOTES.contains(&key)
        });
        if copy.pointer(&annotations).and_then(Value::as_object).is_some_and(|it| it.is_empty()) {
            json::remove(&mut copy, metadata, |key| key == "annotations");
        }
    }
    copy
}
