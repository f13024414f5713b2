//! The parameters that filter clicks. The stats, the click log and the live stream all take them.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use carom_stats::{Dimension, Filter};
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{Object, Type};

use crate::extract::parse_query;
use crate::problem::{Problem, Result};

/// A query's filters, and its other parameters.
pub struct Filtered<T>(pub T, pub Vec<Filter>);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Filtered<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let (mut others, mut filters) = (form_urlencoded::Serializer::new(String::new()), Vec::<Filter>::new());
        for (name, value) in form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            match Dimension::FILTERS.iter().find(|filter| filter.0 == name) {
                None => _ = others.append_pair(&name, &value),
                Some(_) if value.trim().is_empty() => {}
                Some((_, dimension)) if filters.iter().any(|filter| filter.dimension == *dimension) => {
                    return Err(Problem::invalid(&name, "is given twice; a filter takes one value"));
                }
                Some((_, dimension)) => filters.push(dimension.filter(&name, &value)?),
            }
        }
        Ok(Self(parse_query(&others.finish()).map_err(with_names_of_filters)?, filters))
    }
}

/// An unknown parameter is answered with a list of the known ones, which lacks the filters.
fn with_names_of_filters(mut problem: Problem) -> Problem {
    if problem.detail.contains("expected one of") && problem.detail.contains("unknown field") {
        problem.detail.extend(Dimension::FILTERS.map(|(name, _)| format!(", `{name}`")));
    }
    problem
}

/// Describes them in the API's document.
pub struct Filters;

impl IntoParams for Filters {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let parameter = |(name, _): (&str, _)| {
            let about = format!("Only clicks with this {name}, as the breakdowns of the stats name it.");
            let parameter =
                ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query).description(Some(about));
            parameter.schema(Some(Object::with_type(Type::String))).build()
        };
        Dimension::FILTERS.map(parameter).into()
    }
}
