//! Saving, listing and deleting a team's templates of UTM parameters.

use std::sync::Arc;

use carom_engines::Records;
use carom_model::access::Caller;
use carom_model::limits::UTM_TEMPLATES;
use carom_model::refusal::Refusal;
use carom_model::utm::UtmTemplate;

use crate::Result;
use crate::stored_list::StoredList;

/// By owner. Each owner's are in the order of their names.
pub struct UtmTemplates(StoredList<Vec<UtmTemplate>>);

impl UtmTemplates {
    pub fn new(records: Arc<dyn Records>) -> Self {
        Self(StoredList::new(records, "utm templates"))
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<UtmTemplate>> {
        Ok(self.0.get(&caller.owner).await?.unwrap_or_default())
    }

    /// It takes the place of one with the same name.
    pub async fn save(&self, caller: &Caller, template: UtmTemplate) -> Result<UtmTemplate> {
        caller.require_writer().and(caller.require_whole_team())?;
        let template = template.check()?;
        let add = |stored: Option<Vec<UtmTemplate>>| {
            let mut all = stored.unwrap_or_default();
            match all.binary_search_by_key(&&template.name, |known| &known.name) {
                Ok(place) => all[place] = template.clone(),
                Err(place) if all.len() < UTM_TEMPLATES => all.insert(place, template.clone()),
                Err(_) => {
                    return Err(Refusal::conflict(format!("this team has {UTM_TEMPLATES} templates already")).into());
                }
            }
            Ok(Some(all))
        };
        self.0.change(&caller.owner, add).await?;
        Ok(template)
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.require_writer().and(caller.require_whole_team())?;
        let remove = |stored: Option<Vec<UtmTemplate>>| {
            let mut all = stored.unwrap_or_default();
            let place = all.iter().position(|known| known.name == name);
            all.remove(place.ok_or(Refusal::NotFound("name: there is no such template"))?);
            Ok(Some(all))
        };
        self.0.change(&caller.owner, remove).await.map(drop)
    }

    pub(crate) async fn remove_all_of(&self, owner: &str) -> Result<()> {
        self.0.remove([owner.to_owned()]).await
    }
}
