//! Makes the table, and refuses one in which a claim could be lost or that is another installation's.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, TableDescription, TableStatus,
    Tag,
};
use carom_engines::{Address, EngineError, Result};
use carom_model::link::LinkId;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::table::{Item, ItemKey, PARTITION, SORT, Table};
use crate::sql::damaged;

/// Of the items' layout, and of plans.
const VERSION: usize = 1;
const CREATION_TIME: Duration = Duration::from_secs(120);

/// The tag that chooses how ScyllaDB's Alternator isolates writes. To DynamoDB it means nothing.
const ISOLATION: &str = "system:write_isolation";
/// Those under which a condition holds. The first is enough, since no item gets writes both with and without one.
const SAFE_ISOLATIONS: [&str; 5] = ["only_rmw_uses_lwt", "o", "always_use_lwt", "always", "a"];

/// The one item that says whose table it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    version: usize,
    origin: u64,
    revision: u64,
    /// How far a migration has copied the links.
    pub copied_through: LinkId,
    /// It has been a store's home, and so may hold the only copy of some links.
    pub is_in_use: bool,
}

/// Whether a table that is missing or empty becomes this installation's.
#[derive(Clone, Copy, PartialEq)]
pub enum IfNew {
    Take,
    Refuse,
}

/// Checks the table as far as that can be done without changing it.
pub async fn reach_table(address: &Address) -> Result<()> {
    let table = Table::new(address).await?;
    table
        .health
        .guard(async {
            let Some(description) = table.describe().await? else { return Ok(()) };
            check_keys(&description)?;
            table.isolation(&description).await.and(table.header().await).map(drop)
        })
        .await
}

impl Table {
    /// The table may be used once this has succeeded.
    pub async fn check(&self, origin: u64, if_new: IfNew) -> Result<Header> {
        let missing =
            || EngineError::other("the table that had the links is gone or empty; see docs/dynamodb.md for a restore");
        let (mut found, began) = (self.health.guard(self.describe()).await?, Instant::now());
        if found.is_none() && if_new == IfNew::Take {
            self.create().await?;
        }
        // A table may not even be described in the first moments after it was made.
        while if_new == IfNew::Take
            && found.as_ref().is_none_or(|table| table.table_status == Some(TableStatus::Creating))
        {
            if began.elapsed() > CREATION_TIME {
                return Err(EngineError::other("the table is still being made; try again"));
            }
            tokio::time::sleep(began.elapsed() / 2).await;
            found = self.describe().await?;
        }
        let description = found.ok_or_else(missing)?;
        check_keys(&description)?;
        if !self.isolation(&description).await? {
            let request = self.client.tag_resource().set_resource_arn(description.table_arn).tags(isolation_tag()?);
            self.send("TagResource", request.send()).await?;
        }
        let mut header = self.header().await?;
        if header.is_none() && if_new == IfNew::Take {
            self.save_header(&Header {
                version: VERSION,
                origin,
                revision: 0,
                copied_through: LinkId::NONE,
                is_in_use: false,
            })
            .await?;
            header = self.header().await?;
        }
        let header = header.ok_or_else(missing)?;
        if header.origin != origin {
            return Err(EngineError::other(
                "the table belongs to another installation; give its --store, or a new table",
            ));
        }
        self.is_checked.store(true, SeqCst);
        Ok(header)
    }

    pub async fn change_header(&self, header: &mut Header, change: impl FnOnce(&mut Header)) -> Result<()> {
        change(header);
        header.revision += 1;
        self.save_header(header).await
    }

    async fn save_header(&self, header: &Header) -> Result<()> {
        self.put_if_newer(Item { key: header_key(), value: json!(header).to_string() }, header.revision).await.map(drop)
    }

    async fn header(&self) -> Result<Option<Header>> {
        let Some(item) = self.get_batch(&[header_key()]).await?.pop() else { return Ok(None) };
        let fields: serde_json::Value = serde_json::from_str(&item.value).map_err(|_| damaged())?;
        match fields["version"].as_u64().map(|found| found as usize) {
            Some(found) if found > VERSION => Err(EngineError::Newer { found, known: VERSION }),
            _ => serde_json::from_value(fields).map_err(|_| damaged()),
        }
    }

    async fn describe(&self) -> Result<Option<TableDescription>> {
        let describe = async {
            match self.client.describe_table().table_name(&self.home.table).send().await {
                Err(error) if error.code() == Some("ResourceNotFoundException") => Ok(None),
                outcome => outcome.map(|reply| reply.table),
            }
        };
        self.send("DescribeTable", describe).await
    }

    async fn create(&self) -> Result<()> {
        let mut request =
            self.client.create_table().table_name(&self.home.table).billing_mode(BillingMode::PayPerRequest);
        for (name, role) in [(PARTITION, KeyType::Hash), (SORT, KeyType::Range)] {
            let attribute = AttributeDefinition::builder().attribute_name(name).attribute_type(ScalarAttributeType::S);
            let key = KeySchemaElement::builder().attribute_name(name).key_type(role);
            request = request.attribute_definitions(attribute.build().map_err(EngineError::other)?);
            request = request.key_schema(key.build().map_err(EngineError::other)?);
        }
        let create = async {
            match request.send().await {
                // Another control plane has been quicker.
                Err(error) if error.code() == Some("ResourceInUseException") => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        self.send("CreateTable", create).await
    }

    /// Returns whether the table needs no tag to isolate its writes, and fails if it has one that is unsafe.
    async fn isolation(&self, description: &TableDescription) -> Result<bool> {
        // Alternator gives every table the region `alternator`, and DynamoDB has no such setting.
        let Some(arn) = description.table_arn().filter(|arn| arn.contains(":alternator:")) else { return Ok(true) };
        let reply =
            self.send("ListTagsOfResource", self.client.list_tags_of_resource().resource_arn(arn).send()).await?;
        match reply.tags().iter().find(|tag| tag.key == ISOLATION) {
            Some(Tag { value, .. }) if !SAFE_ISOLATIONS.contains(&value.as_str()) => Err(EngineError::other(format!(
                "with {ISOLATION} = {value}, its conditional writes are not safe; set that tag to {}",
                SAFE_ISOLATIONS[0]
            ))),
            tag => Ok(tag.is_some()),
        }
    }
}

fn check_keys(description: &TableDescription) -> Result<()> {
    let is_text = |name: &str| {
        let mut attributes = description.attribute_definitions().iter();
        attributes.any(|one| one.attribute_name == name && one.attribute_type == ScalarAttributeType::S)
    };
    let keys = description.key_schema().iter().map(|key| key.attribute_name.as_str());
    if keys.eq([PARTITION, SORT]) && is_text(PARTITION) && is_text(SORT) {
        return Ok(());
    }
    let cause = format!("the table needs the partition key `{PARTITION}` and the sort key `{SORT}`, both strings");
    Err(EngineError::other(cause + "; or name a table that does not exist yet"))
}

fn isolation_tag() -> Result<Tag> {
    Tag::builder().key(ISOLATION).value(SAFE_ISOLATIONS[0]).build().map_err(EngineError::other)
}

fn header_key() -> ItemKey {
    ItemKey { partition: "carom".into(), sort: "header".into() }
}
