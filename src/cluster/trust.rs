//! A person's leave to use a context of their own kubeconfig. A cluster that xianyun makes needs none.

use std::path::PathBuf;

use anyhow::Result;
use xianyun_cli_def::config::Driver;

use super::driver::external::{self, Trust};
use super::handle::Cluster;

impl Cluster {
    /// What a person has allowed. It is an error if that is needed and nobody has.
    pub fn trust(&self) -> Result<Option<Trust>> {
        (self.driver()? == Driver::External).then(|| external::trust(&self.site)).transpose()
    }

    /// What [`Self::grant_trust`] would allow.
    pub fn propose_trust(&self, confirm_deploys: bool) -> Result<Trust> {
        external::propose(&self.site, confirm_deploys)
    }

    pub fn grant_trust(&self, trust: &Trust) -> Result<()> {
        external::grant(&self.site, trust)
    }

    /// Gives whether the project has a context at all.
    pub fn revoke_trust(&self) -> Result<bool> {
        let has_context = self.driver()? == Driver::External || self.site.wanted.context.is_some();
        if has_context {
            external::revoke(&self.site)?;
        }
        Ok(has_context)
    }

    /// Whether `trust` said that deploys to this context need a person's yes.
    pub fn deploys_need_confirmation(&self) -> Result<bool> {
        Ok(self.trust()?.is_some_and(|trust| trust.confirm_deploys))
    }

    /// The cluster's context in the user's kubeconfig, and the file to copy it from unless it is there already.
    pub fn user_context(&self) -> Result<(String, Option<PathBuf>)> {
        Ok(match self.trust()? {
            Some(trust) => (trust.context, None),
            None => (self.site.outside_name(), Some(self.kubeconfig()?)),
        })
    }
}
