"""The loaders for the train.py of NVIDIA's FastPitch, and of Ascend's fork. See docs/fastpitch.md."""

from argparse import Namespace

from ttsstream import SettingsError, Shapes, TTSDataset, TTSLoader


def loaders(args: Namespace, start_epoch: int, *, ascend: bool = False) -> tuple[TTSLoader, TTSLoader]:
    if (args.text_cleaners, args.symbol_set) != (["english_cleaners_v2"], "english_basic"):
        raise SettingsError("ttsstream needs --text-cleaners english_cleaners_v2 --symbol-set english_basic.")
    overrides = {  # inference.py reads the flags from the checkpoint
        "audio.sample_rate": args.sampling_rate,
        "mel.n_fft": args.filter_length,
        "mel.hop_length": args.hop_length,
        "mel.win_length": args.win_length,
        "mel.n_mels": args.n_mel_channels,
        "mel.fmin": args.mel_fmin,
        "mel.fmax": args.mel_fmax,
        "f0.statistics": "fixed",
        "f0.mean": args.pitch_mean,
        "f0.std": args.pitch_std,
        "text.phoneme_share": args.p_arpabet,
        "text.prepend_space": args.prepend_space_to_text,
        "text.append_space": args.append_space_to_text,
    }
    if args.p_arpabet:
        overrides |= {"text.dictionary": args.cmudict_path, "text.heteronyms": args.heteronyms_path}
    shared = {"batch_size": args.batch_size, "seed": args.seed, "layout": "fastpitch", "overrides": overrides}
    if ascend:
        shared["shapes"] = Shapes(frame_multiple=900, token_multiple=200)
        overrides["select.max_seconds"] = (900 * args.hop_length - 1) / args.sampling_rate
        overrides["select.max_tokens"] = 200
    trainset = TTSDataset(args.dataset_path, accumulation=args.grad_accumulation, drop_last=True, **shared)
    valset = TTSDataset(args.dataset_path, split="val", **shared)
    workers = args.num_workers
    train_loader = TTSLoader(trainset, num_workers=workers, persistent_workers=workers > 0, pin_memory=not ascend)
    train_loader.set_epoch(start_epoch)  # train.py does so only when distributed
    return train_loader, TTSLoader(valset, num_workers=workers)
