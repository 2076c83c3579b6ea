//! The role that a cloud's admission gives a pod for its service account: IRSA, or EKS Pod Identity.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

/// Each way needs both of its variables. With one alone, the library would borrow the node's role.
const WAYS: [[&str; 2]; 2] = [
    ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
];
const OPTIONS: [&str; 5] =
    ["AWS_DEFAULT_REGION", "AWS_REGION", "AWS_ROLE_SESSION_NAME", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS"];

#[derive(Clone)]
pub struct WorkloadIdentity(Vec<(AmazonS3ConfigKey, String)>);

impl WorkloadIdentity {
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let setting =
            |name: &&str| Some((name.to_lowercase().parse().ok()?, variable(name).filter(|text| !text.is_empty())?));
        let way = WAYS.iter().find(|way| way.iter().all(|name| setting(name).is_some()))?;
        Some(Self(way.iter().chain(&OPTIONS).filter_map(setting).collect()))
    }

    pub fn builder(&self) -> AmazonS3Builder {
        self.0.iter().fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(*key, value))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Read, Write},
        net::TcpListener,
        sync::Arc,
    };

    use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

    use crate::{
        http_client::cryptography,
        model::{Folder, Place, Task, TransferPlan, TransferResult, TransferStep},
    };

    type Answer = fn(&str) -> Option<&'static str>;

    /// Refuses the requests that `answer` has no body for, and returns its URL.
    fn serve(tls: Option<Arc<ServerConfig>>, answer: Answer) -> String {
        fn reply(mut stream: impl Read + Write, answer: Answer) {
            let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (code, body) = answer(&head.join("\n")).map_or((403, ""), |body| (200, body));
            let headers = format!("ETag: \"1\"\r\nConnection: close\r\nContent-Length: {}", body.len());
            let _ = write!(stream, "HTTP/1.1 {code} -\r\n{headers}\r\n\r\n{body}").and_then(|()| stream.flush());
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => reply(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream), answer),
                    None => reply(stream, answer),
                }
            }
        });
        url
    }

    /// Tries an output as a job's transfer does, whose Secret's variables have a prefix.
    async fn can_store(store: Answer, variables: &[(&str, &str)]) -> bool {
        let to = Place::from_url("s3://bucket/run", Some(&serve(None, store)), None).unwrap();
        let (from, credentials) = (Place::Path("unused".into()), "BELLOWS_0_".into());
        let step = TransferStep { task: Task::Check, folder: Folder::Results, from, to, credentials, receipts: None };
        let plan = TransferPlan { steps: vec![step], patience_seconds: 1, linkable: Vec::new() };
        let variable = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, text)| (*text).into());
        matches!(crate::transfer::run(&plan, variable, |_| {}).await, TransferResult::Done)
    }

    fn for_the_role(head: &str) -> Option<&'static str> {
        (head.contains("Credential=ROLE/") && head.contains("x-amz-security-token: session")).then_some("")
    }

    fn token_file() -> tempfile::NamedTempFile {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(b"projected").unwrap();
        file
    }

    #[tokio::test]
    async fn a_transfer_assumes_the_role_of_its_service_account() {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(cryptography().into()).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
        let service = serve(Some(tls.unwrap().into()), |head| {
            (head.contains("WebIdentityToken=projected") && head.contains("RoleArn=trainer")).then_some(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>key</SecretAccessKey><SessionToken>session</SessionToken>\
                 <Expiration>2999-01-01T00:00:00Z</Expiration>\
                 </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
            )
        });
        let (token, authority) = (token_file(), made.cert.pem());
        let variables = [
            ("AWS_ROLE_ARN", "trainer"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", token.path().to_str().unwrap()),
            ("AWS_ENDPOINT_URL_STS", &service),
            ("BELLOWS_0_CA_BUNDLE", &authority),
        ];
        assert!(can_store(for_the_role, &variables).await);
    }

    #[tokio::test]
    async fn pod_identity_yields_to_a_secret_and_does_not_close_a_public_bucket() {
        let agent = serve(None, |head| {
            head.contains("authorization: projected").then_some(
                r#"{"AccessKeyId": "ROLE", "SecretAccessKey": "key", "Token": "session", "Expiration": "2999-01-01T00:00:00Z"}"#,
            )
        });
        let token = token_file();
        let identity = [
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.path().to_str().unwrap()),
        ];
        let secret = [("BELLOWS_0_AWS_ACCESS_KEY_ID", "OWN"), ("BELLOWS_0_AWS_SECRET_ACCESS_KEY", "key")];
        assert!(can_store(for_the_role, &identity).await);
        assert!(can_store(|head| head.contains("Credential=OWN/").then_some(""), &[identity, secret].concat()).await);
        assert!(can_store(|head| (!head.contains("Credential=")).then_some(""), &identity).await);
        assert!(!can_store(|_| None, &identity).await);
    }

    #[test]
    fn half_an_identity_is_none() {
        for given in super::WAYS.concat() {
            assert!(super::WorkloadIdentity::find(|name| (name == given).then(|| "x".into())).is_none());
        }
    }
}
