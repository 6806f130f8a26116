//! A person's kubeconfig connects as it does with kubectl.

use crate::lab::*;
use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::mpsc,
};

fn admin_kubeconfig(lab: &Lab) -> Value {
    serde_json::from_str(&std::fs::read_to_string(lab.plane.file("admin.kubeconfig")).unwrap()).unwrap()
}

fn command(lab: &Lab, kubeconfig: &Value, arguments: &[&str]) -> Command {
    let mut command = Command::new(&*host::BINARY);
    command.env_clear().arg("--root").arg(lab.plane.file("laptop"));
    command
        .args(["--kubeconfig", &lab.save("kubeconfig", &kubeconfig.to_string()), "--pool", &lab.pool])
        .args(arguments);
    command
}

/// Passes every connection on to the API once `greet` has read its opening, and tells what that was.
fn front_end(lab: &Lab, greet: fn(&mut TcpStream) -> io::Result<Vec<u8>>) -> (u16, mpsc::Receiver<String>) {
    let (listener, api, (tell, told)) = (TcpListener::bind("127.0.0.1:0").unwrap(), lab.plane.port, mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    let pass = |mut from: TcpStream, mut to: TcpStream| std::thread::spawn(move || io::copy(&mut from, &mut to));
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            tell.send(String::from_utf8_lossy(&greet(&mut client).unwrap()).into_owned()).ok();
            let server = TcpStream::connect(("127.0.0.1", api)).unwrap();
            pass(client.try_clone().unwrap(), server.try_clone().unwrap());
            pass(server, client);
        }
    });
    (port, told)
}

fn read_some(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4096];
    let length = stream.read(&mut bytes)?;
    Ok(bytes[..length].into())
}

/// One whose server only a proxy can find.
fn behind_a_bastion(lab: &Lab) -> Value {
    let mut kubeconfig = admin_kubeconfig(lab);
    kubeconfig["clusters"][0]["cluster"]["server"] = "https://api.invalid:6443".into();
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "127.0.0.1".into();
    kubeconfig
}

#[test]
fn a_socks_proxy_is_asked_for_the_server_by_name() {
    let lab = Lab::new();
    let (port, told) = front_end(&lab, |client| {
        read_some(client)?;
        client.write_all(&[5, 0])?;
        let request = read_some(client)?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).map(|()| request)
    });
    let mut kubeconfig = behind_a_bastion(&lab);
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = format!("socks5://127.0.0.1:{port}").into();
    Output::of(&mut command(&lab, &kubeconfig, &["status"])).expect(0, "No node has joined yet");
    assert!(told.recv().unwrap().contains("api.invalid"));
}

#[test]
fn the_proxy_of_the_environment_is_used_for_any_server_but_this_machine() {
    let lab = Lab::new();
    let (port, told) = front_end(&lab, |client| {
        let request = read_some(client)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").map(|()| request)
    });
    for (kubeconfig, is_used) in [(admin_kubeconfig(&lab), false), (behind_a_bastion(&lab), true)] {
        let mut status = command(&lab, &kubeconfig, &["status"]);
        Output::of(status.env("https_proxy", format!("http://127.0.0.1:{port}"))).expect(0, "No node has joined yet");
        assert_eq!(told.try_recv().is_ok_and(|request| request.starts_with("CONNECT api.invalid:6443")), is_used);
    }
}

#[test]
fn the_server_name_is_sent_to_whatever_address_is_dialled() {
    let lab = Lab::new();
    let (port, told) = front_end(&lab, |client| {
        let mut hello = vec![0; 4096];
        client.peek(&mut hello).map(|_| hello)
    });
    let mut kubeconfig = admin_kubeconfig(&lab);
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{port}").into();
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "api.invalid".into();
    Output::of(&mut command(&lab, &kubeconfig, &["status"])).expect(0, "No node has joined yet");
    assert!(told.recv().unwrap().contains("api.invalid"));
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "other.invalid".into();
    Output::of(&mut command(&lab, &kubeconfig, &["status"])).expect(3, "certificate");
}

#[test]
fn a_user_acts_as_another_only_as_far_as_that_one_may() {
    let lab = Lab::new();
    let mut kubeconfig = admin_kubeconfig(&lab);
    kubeconfig["users"][0]["user"]["as"] = "visitor".into();
    Output::of(&mut command(&lab, &kubeconfig, &["status"])).expect(3, "User \"visitor\" cannot");
    kubeconfig["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    Output::of(&mut command(&lab, &kubeconfig, &["pause"])).expect(0, "as visitor");
    kubeconfig["users"][0]["user"]["as-user-extra"] = json!({ "reason": ["audit"] });
    Output::of(&mut command(&lab, &kubeconfig, &["status"])).says("as-user-extra is not supported");
}

#[test]
fn only_the_entries_in_use_are_judged() {
    let lab = Lab::new();
    let mut kubeconfig = admin_kubeconfig(&lab);
    let users = kubeconfig["users"].as_array_mut().unwrap();
    users.push(json!({ "name": "bare", "user": { "exec": { "command": "login" } } }));
    users.push(
        json!({ "name": "empty", "user": { "as-uid": "1", "exec": { "command": null, "env": [{ "value": "x" }] } } }),
    );
    kubeconfig["clusters"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "name": "plain", "cluster": { "server": "http://x" } }));
    Output::of(&mut command(&lab, &kubeconfig, &["status"])).expect(0, "No node has joined yet");
    kubeconfig["contexts"][0]["context"]["user"] = "bare".into();
    Output::of(&mut command(&lab, &kubeconfig, &["status"])).says("needs a command and an apiVersion");
}
