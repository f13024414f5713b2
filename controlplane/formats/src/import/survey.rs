//! What has to be settled for a whole file before any link is made of it: its domains, and the order in its dates.

use std::collections::BTreeMap;
use std::fs::File;

use carom_link::TargetRules;
use carom_model::limits::DOMAINS;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::convert::Converter;
use crate::events::{Emit, ImportError, ImportEvent};
use crate::options::ImportOptions;
use crate::read::{self, FileInfo, host_name};
use crate::row::dates::{self, DateOrder, Readings};
use crate::row::{Field, Row, values};

/// Progress is reported each time that this many rows have been read.
const PROGRESS_ROWS: u64 = 20_000;

#[derive(Default)]
pub struct Survey {
    pub rows: u64,
    pub format: &'static str,
    has_codes: bool,
    /// The hosts of the short links, each with the number of its rows.
    hosts: BTreeMap<String, u64>,
    /// For each [`DateOrder`], whether some date can be read only in that order.
    orders: [bool; 2],
    /// The line and the text of the first date that can be read in both orders.
    ambiguous: Option<(u64, String)>,
    /// How many counts of clicks cannot be read, and the line of the first.
    bad_counts: u64,
    first_bad_count: Option<u64>,
}

/// Which domain each of a file's hosts goes to.
pub struct Hosts {
    /// For each host of the file, the host of its domain. An empty key stands for the rows without a host, and an empty
    /// value for the default domain.
    pub domains: BTreeMap<String, String>,
    /// The hosts that have yet to be added as domains.
    pub new: Vec<String>,
}

impl Hosts {
    /// Returns the host of the domain that a row of the surveyed file goes to. It is empty for the default domain.
    pub fn domain_of(&self, row: &Row) -> &str {
        &self.domains[row.get(Field::Domain).unwrap_or_default()]
    }
}

impl Survey {
    /// Reads the whole file, and returns what it found together with the converter that suits it. `each` gets every row
    /// and the readings of its `created_at`.
    pub fn take(
        file: &File,
        options: &ImportOptions,
        targets: TargetRules,
        now: Timestamp,
        emit: &mut Emit<'_>,
        mut each: impl FnMut(Row, Readings) -> Result<(), ImportError>,
    ) -> Result<(Self, Converter), ImportError> {
        options.named_columns().try_for_each(|column| column.map(drop))?;
        let mut converter = Converter::new(options, targets, now)?;
        let mut survey = Self::default();
        let info = read::rows(file, options, &mut |row| {
            if survey.rows % PROGRESS_ROWS == 0 {
                emit(ImportEvent::Progress { done: survey.rows, total: None })?;
            }
            let created = survey.note(&row, &converter.zone)?;
            each(row, created)
        })?;
        survey.format = info.format;
        info.notes.iter().map(ImportEvent::note).try_for_each(&mut *emit)?;
        if let Some(line) = survey.first_bad_count {
            let text = format!(
                "Counts of clicks that are no whole number are left out: {}, the first on line {line}.",
                survey.bad_counts
            );
            emit(ImportEvent::Note { text })?;
        }
        converter.date_order = match options.date_order {
            Some(order) => order,
            None => survey.date_order(&info, emit)?,
        };
        if info.ignores_case && options.ignore_case.is_none() {
            converter.ignore_case = true;
            let text = "The codes match in any letter case, as they did there. --ignore-case=false changes that.";
            emit(ImportEvent::note(text))?;
        }
        converter.new_codes |= !survey.has_codes;
        Ok((survey, converter))
    }

    /// Returns the order of day and month that the file's dates show.
    fn date_order(&self, info: &FileInfo, emit: &mut Emit<'_>) -> Result<DateOrder, ImportError> {
        match (self.orders, &self.ambiguous) {
            ([true, false], _) => Ok(DateOrder::Dmy),
            ([false, true], _) | ([false, false], None) => Ok(DateOrder::Mdy),
            ([false, false], Some(_)) if info.has_month_first => {
                let text = "Dates are read with the month first, as Bitly writes them. --date-order dmy changes that.";
                emit(ImportEvent::note(text))?;
                Ok(DateOrder::Mdy)
            }
            ([false, false], Some((line, text))) => Err(ImportError::Unreadable(format!(
                "line {line}: '{text}' can have the day or the month first; give --date-order dmy or --date-order mdy"
            ))),
            ([true, true], _) => Err(ImportError::Unreadable(
                "some dates have the day first, and some the month; --date-order dmy or mdy says which are right"
                    .into(),
            )),
        }
    }

    fn note(&mut self, row: &Row, zone: &TimeZone) -> Result<Readings, ImportError> {
        self.rows += 1;
        self.has_codes |= row.has(Field::Code);
        if row.get(Field::Clicks).is_some_and(|count| values::clicks(count).is_none()) {
            self.bad_counts += 1;
            self.first_bad_count.get_or_insert(row.line);
        }
        match row.get(Field::Domain).map(|host| (host, self.hosts.len(), self.hosts.get_mut(host))) {
            Some((_, _, Some(rows))) => *rows += 1,
            Some((_, DOMAINS.., None)) => {
                let cause = format!("its short links have more than {DOMAINS} hosts; are those the targets?");
                return Err(ImportError::Unreadable(cause));
            }
            Some((host, _, None)) => _ = self.hosts.insert(host.into(), 1),
            None => {}
        }
        let [created, ..] = [Field::CreatedAt, Field::StartsAt, Field::ExpiresAt].map(|field| {
            let (text, readings) = row.get(field).map(|text| (text, dates::read(text, zone))).unwrap_or_default();
            match readings {
                [Some(_), None] => self.orders[DateOrder::Dmy as usize] = true,
                [None, Some(_)] => self.orders[DateOrder::Mdy as usize] = true,
                [first, second] if first != second && self.ambiguous.is_none() => {
                    self.ambiguous = Some((row.line, text.into()))
                }
                _ => {}
            }
            readings
        });
        Ok(created)
    }

    /// Chooses a domain for each of the file's hosts. `registered` are the hosts of the domains that exist.
    pub fn settle_hosts(
        &self,
        registered: &[String],
        options: &ImportOptions,
        emit: &mut Emit<'_>,
    ) -> Result<Hosts, ImportError> {
        let unknown: Vec<&String> = self.hosts.keys().filter(|host| !registered.contains(host)).collect();
        let rest = options.domain.as_deref().map(host_name);
        let mut new: Vec<String> = rest.iter().filter(|host| !registered.contains(host)).cloned().collect();
        match (&rest, &unknown[..]) {
            _ if options.create_domains => {
                new.extend(unknown.iter().filter(|host| Some(**host) != rest.as_ref()).map(|host| host.to_string()))
            }
            (Some(host), _) if !new.is_empty() && !registered.is_empty() => {
                let cause = format!("--domain: {host} is not a domain of this server; --create-domains adds it");
                return Err(ImportError::Unreadable(cause));
            }
            (Some(_), _) => new.clear(),
            (None, []) => {}
            (None, [host]) => emit(ImportEvent::note(format!(
                "{host} is not a domain here, so its links go to the default domain. Those that are printed with {host} reach Carom only \
                     if that name is yours and you point it here. --create-domains would keep it as a domain of its own."
            )))?,
            (None, _) => {
                let listed: Vec<_> =
                    unknown.iter().take(10).map(|host| format!("{host} ({})", self.hosts[*host])).collect();
                return Err(ImportError::Unreadable(format!(
                    "its links have {} hosts that are not domains here: {}; --create-domains adds them, and --domain HOST puts all into one",
                    unknown.len(),
                    listed.join(", ")
                )));
            }
        }
        let domain_of = |host: &String| {
            let is_domain = registered.contains(host) || new.contains(host);
            if is_domain { host.clone() } else { rest.clone().unwrap_or_default() }
        };
        let domains = self.hosts.keys().chain([&String::new()]).map(|host| (host.clone(), domain_of(host))).collect();
        Ok(Hosts { domains, new })
    }
}
