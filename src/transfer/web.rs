//! Downloads one file over HTTP.

use std::path::Path;

use futures::{StreamExt, stream};
use reqwest::{Certificate, header::AUTHORIZATION};

use super::{Context, Failure, Totals, failure::retrying, folder::Destination};
use crate::{
    http_client::{describe, http_client},
    model::{Fault, is_plain_path},
};

pub async fn download(url: &str, to: Destination, context: &Context<'_>) -> Result<Totals, Failure> {
    let authorities = (context.secret)("CA_BUNDLE").map(|pem| Certificate::from_pem_bundle(pem.as_bytes())).transpose();
    let authorities =
        authorities.map_err(|_| Failure::new(Fault::Credentials, "CA_BUNDLE is not PEM"))?.unwrap_or_default();
    let client = http_client(|builder| builder.tls_certs_merge(authorities.clone()))
        .map_err(|why| Failure::new(Fault::Other, why))?;
    let path = url.parse::<http::Uri>().map(|uri| uri.path().to_owned()).unwrap_or_default();
    let name = Path::new(path.rsplit('/').next().filter(|name| is_plain_path(name)).unwrap_or("download"));
    let broken = |error: reqwest::Error| match error.is_builder() || error.is_redirect() {
        true => Failure::new(Fault::Other, describe(error)),
        false => Failure::no_answer(&describe(error)),
    };
    let attempt = || async {
        // The library does not pass this header on to another host.
        let request = (context.secret)("AUTHORIZATION")
            .into_iter()
            .fold(client.get(url), |request, value| request.header(AUTHORIZATION, value));
        let answer = request.send().await.map_err(broken)?;
        if !answer.status().is_success() {
            return Err(Failure::of_answer(answer.status().as_u16(), None));
        }
        let next = async |mut answer: reqwest::Response| {
            Ok(answer.chunk().await.map_err(broken)?.map(|chunk| (chunk, answer)))
        };
        let file = to.begin(name)?;
        let bytes = file.fill(0, stream::try_unfold(answer, next).boxed()).await?;
        file.finish(None).map(|()| Totals::file(bytes))
    };
    retrying(context.patience, attempt).await
}
