//! An admission webhook for evictions, which the real API server calls.

use super::{Lab, Value, json};
use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
};

/// From the request of an AdmissionReview to the message of a 429, if the eviction is refused.
type Judge = dyn Fn(&Value) -> Option<String> + Send + Sync;

impl Lab {
    /// For the pods of this lab's namespace, until the test run ends.
    pub fn judge_evictions(&self, name: &str, judge: impl Fn(&Value) -> Option<String> + Send + Sync + 'static) {
        let pem = self.plane.authority.issue("webhook", "lab", &["127.0.0.1"]);
        let (certificate, key) =
            (CertificateDer::from_pem_slice(pem.as_bytes()), PrivateKeyDer::from_pem_slice(pem.as_bytes()));
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.unwrap()], key.unwrap());
        let (tls, listener) = (Arc::new(tls.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
        let client = json!({ "url": format!("https://{}", listener.local_addr().unwrap()), "caBundle": STANDARD.encode(self.plane.authority.pem()) });
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = answer(stream, tls.clone(), &judge))
        });
        let webhook = json!({
            "name": name, "clientConfig": client, "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun",
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": self.pool } },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"] }],
        });
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        self.api.create(path, json!({ "metadata": { "name": self.pool }, "webhooks": [webhook] }));
    }
}

fn answer(stream: TcpStream, tls: Arc<rustls::ServerConfig>, judge: &Judge) -> io::Result<()> {
    let connection = rustls::ServerConnection::new(tls).unwrap();
    let (mut stream, mut head) = (BufReader::new(rustls::StreamOwned::new(connection, stream)), String::new());
    while stream.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let request = serde_json::from_slice::<Value>(&body)?["request"].take();
    let status = judge(&request).map(|message| json!({ "code": 429, "message": message }));
    let response = json!({ "uid": request["uid"], "allowed": status.is_none(), "status": status });
    let review =
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }).to_string();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
        review.len()
    );
    write!(stream.get_mut(), "{head}\r\n\r\n{review}")?;
    stream.get_mut().flush()
}
